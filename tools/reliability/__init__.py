"""Field conditions on a desk: real servers, real systemd and awkward traffic, for tests and figures."""
