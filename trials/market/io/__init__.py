"""Reads files of bars.

`containers` opens a file, `delimited` and `headers` find the table in it, `time_columns` and
`roles` say what each column is, `times` and `numbers` read the cells, and `rows` keeps the bars.
"""
