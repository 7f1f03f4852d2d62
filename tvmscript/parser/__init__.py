"""Text to IR. Importing the package fills the namespaces `I`, `R` and `T`."""

from tvmscript.parser import (
    global_infos,
    package_names,
    relax,
    relax_names,
    tir_scalars,
)
from tvmscript.parser.files import date_source, from_source
from tvmscript.parser.namespaces import I, R, T
from tvmscript.parser.releases import early_tir, unity
