from smoothcert.jobs.brightness.schema import BrightnessResult, BrightnessRow

from smoothcert.jobs.stages import Plan, Stages, Step


def plan(request, context):
    inputs = len(context.resources.dataset(request.dataset))
    return Plan(tasks=inputs, total=inputs)


def run(request, plan, task, state, context):
    mean = context.resources.dataset(request.dataset).take([task]).mean()
    return Step({task: BrightnessRow(index=task, brightness=request.gain * mean)}, done=1)


def summarise(request, plan, rows, context):
    return BrightnessResult(brightest=max(row.brightness for row in rows))


STAGES = Stages(Plan, plan, run, summarise)
