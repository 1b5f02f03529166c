"""Training, evaluation and audits: everything that needs labelled traffic."""
