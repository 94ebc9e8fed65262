"""Decide whether a module may be rewritten. Scores cannot: a step that is lost may matter on few inputs."""

import logging

from torch import Tensor, nn

from smoothcert.engine.rewrites.graphs import light_copy, rewrite, runs_foreign_code
from smoothcert.engine.rewrites.patches import patch_under
from smoothcert.engine.rewrites.same_steps import same_steps
from smoothcert.engine.rewrites.shared_writes import part_readers, reads_a_shared_write

logger = logging.getLogger(__name__)


def may_be_rewritten(module: nn.Module, x: Tensor, *, with_casts: bool = False) -> bool:
    """Judged on the batch `x`. `with_casts` says that the rewrite puts casts between steps, as the one to int8 does."""
    try:
        obstacle = patch_under(module) or _obstacle_in_a_pass(module, x, with_casts)
    except Exception as error:  # A parent may read an attribute that its child's graph does not have.
        obstacle = f"Its trace failed: {error!r}"
    if obstacle:
        logger.info("The model is not rewritten. %s", obstacle)
    return not obstacle


def _obstacle_in_a_pass(module: nn.Module, x: Tensor, with_casts: bool) -> str | None:
    if runs_foreign_code(module):
        traced = rewrite(light_copy(module), lambda *_: None)
        if runs_foreign_code(traced):  # It could write through a view on rare inputs, where a rewrite gives it a copy.
            return "No trace shows all its code."
        if not same_steps(traced, light_copy(module), x):
            return "Its trace computes something else."
    watched = rewrite(light_copy(module), lambda graph, _: part_readers(graph)) if with_casts else light_copy(module)
    return "It writes to a tensor that it also reads under another name." if reads_a_shared_write(watched, x) else None
