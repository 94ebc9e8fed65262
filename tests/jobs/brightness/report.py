from smoothcert.jobs.brightness.schema import BrightnessResult

from smoothcert.report.document import Report


def report(source, radii, beside):
    answer = f"The brightest input has a mean of {source.result(BrightnessResult).brightest:g}."
    return Report(
        title="Brightness",
        subject=source.subject,
        answer=answer,
        guaranteed=[],
        not_guaranteed=[],
        tiles=[],
        sections=[],
    )
