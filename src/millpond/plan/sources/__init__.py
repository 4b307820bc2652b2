"""Where rows come from, and how each kind of input is sliced."""
