"""The matching cascade: PGH shortlist, grid search, alignment, LHD′ and cohort normalization."""
