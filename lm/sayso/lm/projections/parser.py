"""Parses projection expressions from command lines and settings."""

import ast
from collections.abc import Callable

from sayso.lm.errors import InfinigramError
from sayso.lm.projections._text_steps import NORMALISATION_STEPS
from sayso.lm.projections.augmentations import Stem
from sayso.lm.projections.base import EditDistance, Identity, Projection, Recency
from sayso.lm.projections.embeddings import LocalEmbeddings
from sayso.lm.projections.normal_forms import LOOSE, NormalForm
from sayso.lm.projections.semantic import Semantic

_MAX_EXPRESSION_LENGTH = 500

_CONSTANTS: dict[str, Projection] = {
    "identity": Identity(),
    "loose": LOOSE,
    "edit": EditDistance(),
    "stem": Stem(),
    **{step: NormalForm((step,)) for step in NORMALISATION_STEPS},
}
_FACTORIES: dict[str, tuple[Callable[..., Projection], type]] = {
    "recency": (Recency, int),
    "decay": (Recency.by_decay, float),
    "edit": (EditDistance, int),
}


def parse_projection(expression: str) -> Projection:
    """Parse a projection expression.

    Args:
        expression: Text such as `identity | whitespace >> lowercase >> recency(10)`.

    Returns:
        The projection.

    Raises:
        InfinigramError: `expression` is invalid or over 500 characters.
    """
    if len(expression) > _MAX_EXPRESSION_LENGTH:
        raise InfinigramError(
            f"`expression` exceeds {_MAX_EXPRESSION_LENGTH} characters: got {len(expression):,}"
        )
    try:
        return _evaluate_node(ast.parse(expression.strip().lower(), mode="eval").body)
    except InfinigramError:
        raise
    except SyntaxError, TypeError, ValueError:
        raise InfinigramError(
            f"invalid projection {expression!r}: join {', '.join(_CONSTANTS)}, semantic, "
            "recency(LENGTH), decay(DECAY, THRESHOLD) and edit(DISTANCE, WINDOW) with >> and |"
        ) from None


def _evaluate_node(node: ast.expr) -> Projection:
    match node:
        case ast.BinOp(left, ast.RShift(), right):
            return _evaluate_node(left) >> _evaluate_node(right)
        case ast.BinOp(left, ast.BitOr(), right):
            return _evaluate_node(left) | _evaluate_node(right)
        case ast.Name("semantic"):
            return Semantic(LocalEmbeddings())
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Call(ast.Name(name), arguments, []) if name in _FACTORIES:
            factory, argument_type = _FACTORIES[name]
            values = list(map(ast.literal_eval, arguments))
            if all(type(value) is argument_type for value in values):
                return factory(*values)
    raise SyntaxError
