"""Models of other frameworks as Relax. An importer is a table from an operator's name to a small
function of `arrays.Array`s. Each framework's package loads on first use."""
