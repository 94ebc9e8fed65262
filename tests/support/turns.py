"""Run a job with a turn that ends after every step, each taken by a worker with nothing warm."""

import json

import torch

from smoothcert.jobs import cache
from smoothcert.jobs.context import Context
from smoothcert.jobs.kinds import KINDS
from smoothcert.jobs.local import LocalResources
from smoothcert.jobs.runner import plan_job, run_turn, summarise_job
from smoothcert.jobs.stages import Plan
from smoothcert.schemas.base import Source


def run_in_shortest_turns(fields, things):
    """The result, the rows and the number of turns. Tasks run last first, and every seventh turn runs twice."""
    request = KINDS[fields["kind"]].request(**fields)
    resources = LocalResources(things, {id: Source(id=id, name=id, sha256=id) for id in things})
    context = Context(resources, torch.device("cpu"), deadline=0)
    plan, rows, turns = plan_job(request, context), {}, 0
    ended = 0
    while isinstance(plan, Plan):
        plan = type(plan).model_validate_json(plan.model_dump_json())
        for task in reversed(range(ended, plan.tasks)):
            state = None
            while True:
                turns += 1
                if turns % 7 == 0:
                    run_turn(request, plan, task, state, context)
                    cache.kept_with.__self__._entries.clear()
                step = run_turn(request, plan, task, state, context)
                rows |= step.rows
                if (state := json.loads(json.dumps(step.state))) is None:
                    break
        ordered, ended = [rows[position] for position in range(len(rows))], plan.tasks
        plan = summarise_job(request, plan, ordered, context)
    return plan, ordered, turns
