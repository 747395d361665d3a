"""Suggest make and model names. Only `siglip` needs the optional extra `naming`."""
