"""The stages of `trials.bars.reader`.

`containers` opens a file, `delimited` and `headers` find the table in it, `roles` says what each
column is, `times` and `numbers` read the cells, and `rows` keeps the rows that are bars.
"""
