"""What becomes of each lane of a stack: a fit, another stack, or a fit of its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from bhsplines.regression.caps import grow, pressure, raised
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.regression.stacked.members import Member
from bhsplines.regression.stacked.pending import PendingFit
from bhsplines.regression.stacked.stages import Detail, Outline
from bhsplines.samplers.blocks.schedule import tries_for

MOST_TRIES = 16  # proposals for each draw; a single fit, which refits its proposal, is then the quicker


def verdicts(
    members: Sequence[Member], outline: Outline, detail: Detail | None
) -> Iterator[PendingFit | Member | None]:
    """For each member, its fit; or itself under another plan; or None if it is to be fitted alone."""
    plan = members[0].plan
    spaces = [space for layout in plan.layouts for space in layout.spaces]
    targets = [member.source.model.settings.target_ess for member in members]
    converged = np.logical_and(*(mixing.has_mixed(targets) for mixing in outline.mixing))
    acceptance = np.min([mixing.acceptance for mixing in outline.mixing if mixing.acceptance is not None], 0)
    is_unusual = outline.is_unusual | ~np.isfinite(sum(mixing.ess.sum(1) for mixing in outline.mixing))
    may_grow = np.zeros(len(is_unusual), bool)
    for smooth, space, laws, cycle in zip(members[0].smooths, spaces, *outline[3:5], strict=True):
        if not smooth.columns:
            may_grow |= cycle | np.any(np.logical_or(*pressure(smooth, space.term.axis_levels, laws)), (1, 2))

    def grown(member: Member, i: int) -> tuple[SmoothTerm, ...] | None:
        """Sigma's caps wait until the mean's hold, since a poor mean passes for noise."""
        smooths = list(member.smooths)
        for j, (old, space) in enumerate(zip(member.smooths, spaces, strict=True)):
            if j == len(plan.mean_terms) and any(
                a is not b for a, b in zip(smooths, member.smooths, strict=True)
            ):
                break
            tried = [grow(old, space.term.axis_levels, law) for law in outline.level_laws[j][i]]
            tried.append(raised(old, outline.has_cycle[j][i, None]))
            smooths[j] = next((new for new in tried if new is not old), old)
        return (
            tuple(smooths) if any(a is not b for a, b in zip(smooths, member.smooths, strict=True)) else None
        )

    for i, member in enumerate(members):
        if is_unusual[i]:
            yield None
        elif may_grow[i] and (smooths := grown(member, i)):
            yield member.again(smooths, plan.tries)
        elif converged[i] or (
            member.source.model.settings.draws and tries_for(acceptance[i] ** 1.5) <= plan.tries
        ):
            yield PendingFit(member, bool(converged[i]), outline, detail, i)
        else:
            tries = 2 ** (max(tries_for(acceptance[i] ** 1.5), 2 * plan.tries) - 1).bit_length()
            yield member.again(member.smooths, tries) if tries <= MOST_TRIES else None
