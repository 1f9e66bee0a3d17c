"""Workbooks for the import's tests."""

import io
import zipfile

import openpyxl


def workbook(*sheets, formats=None, merged=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
        if merged:
            sheet.merge_cells(merged)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def with_sheet_xml(data, edit, part="sheet1.xml"):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith(part) else old.read(name))
    return saved.getvalue()
