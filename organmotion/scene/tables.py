"""Rows of values to and from table nodes."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import vtk

from organmotion.scene.space import Node

TABLE = "vtkMRMLTableNode"


def set_table(table: Node, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Node:
    """Fill a table node. A column that holds only numbers is numeric, so that it can be plotted."""
    data = vtk.vtkTable()
    for index, name in enumerate(header):
        values = [row[index] for row in rows]
        numeric = all(isinstance(value, Real) for value in values)
        column = vtk.vtkDoubleArray() if numeric else vtk.vtkStringArray()
        column.SetName(name)
        for value in values:
            column.InsertNextValue(float(value) if numeric else str(value))
        data.AddColumn(column)
    table.SetAndObserveTable(data)
    table.SetUseColumnTitleAsColumnHeader(True)
    table.SetLocked(True)
    return table


def table_of(table: Node) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows."""
    columns = [table.GetTable().GetColumn(index) for index in range(table.GetNumberOfColumns())]
    rows = [[column.GetValue(row) for column in columns] for row in range(table.GetNumberOfRows())]
    return [column.GetName() for column in columns], rows
