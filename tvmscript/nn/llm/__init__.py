"""The parts of language models that TVM's programs import from here."""

from tvmscript.aliases import late_attributes
from tvmscript.nn.llm import kv_cache, position_embedding
from tvmscript.nn.llm.kv_cache import PagedKVCache
from tvmscript.nn.llm.position_embedding import llama_rope

__getattr__ = late_attributes(__name__, {})
