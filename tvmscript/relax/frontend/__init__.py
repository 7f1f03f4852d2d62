"""What is left of TVM's front ends: we import no models, but modules that TVM imported load."""

from tvmscript.aliases import late_attributes
from tvmscript.transform.detach_params import detach_params

__getattr__ = late_attributes(__name__, {})
