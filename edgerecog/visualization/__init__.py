"""Draw crops, segments and match explanations."""
