"""What we have of TVM's training package. `relax.transform.Gradient` does the rest."""

from tvmscript.aliases import late_attributes
from tvmscript.transform.adjoints import register_te_gradient

__all__ = ["register_te_gradient"]
__path__ = ()  # So that `relax.training.utils` can be imported.
__getattr__ = late_attributes(__name__, {})
