"""The names of paint colors."""

from typing import Literal, get_args

# "gray" includes silver. The order is that of the color classifier's outputs and of stored probabilities.
Color = Literal["black", "white", "gray", "red", "blue", "green", "yellow", "orange", "brown"]
COLORS: tuple[Color, ...] = get_args(Color)
