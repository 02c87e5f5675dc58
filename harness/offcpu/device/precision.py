def round_inputs(op, run):
    return run
