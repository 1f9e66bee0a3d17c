"""Loading items and accounts from CSV and xlsx files: every row is checked first, then all are written at once.

`command` or `admin_page` has `files` parse a table, and gives it to the `FileImport` of `goods`, `shop_exports` or
`users`. That reads each cell with one of the `cell_readers`, saves the rows, and returns a `summary`.
"""
