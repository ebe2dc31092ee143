"""Holds what every part needs: errors, files, processes, spaces and reports. It loads no torch."""
