"""Det."""

from tvmscript.importers.determinant import determinant
from tvmscript.importers.onnx.table import converts

converts("Det")(determinant)
