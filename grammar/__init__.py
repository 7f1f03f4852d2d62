"""The grammar of TVMScript, and what turns text into its syntax tree."""
