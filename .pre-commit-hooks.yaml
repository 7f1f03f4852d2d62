- id: tvmscript-check
  name: tvmscript check
  description: Report the errors in TVMScript.
  entry: tvmscript check
  language: python
  types_or: [python, jupyter]

- id: tvmscript-fmt
  name: tvmscript fmt
  description: Lay Python files out with ruff, and prove the IR in them unchanged.
  entry: tvmscript fmt
  language: python
  types: [python]

- id: tvmscript-upgrade
  name: tvmscript upgrade
  description: Respell TVMScript for a release of TVM.
  entry: tvmscript upgrade
  args: [--to, "0.27"]
  language: python
  types: [python]
