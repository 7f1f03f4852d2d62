"""The patterns that a back end would take, under TVM's names. There are no vendors' back ends."""

from tvmscript.aliases import late_attributes

__getattr__ = late_attributes(
    __name__, {"transform.dpl.library": "get_pattern get_patterns_with_prefix"}
)
