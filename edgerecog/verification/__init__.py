"""Verify that a credential, such as a badge or a plate, is presented with its usual vehicle."""
