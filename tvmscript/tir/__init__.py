"""Building and transforming TIR."""
