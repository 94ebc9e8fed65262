"""The report on a `train` job."""

from collections.abc import Sequence

from smoothcert.jobs.train.schema import TrainResult, TrainRow
from smoothcert.report.curves import thinned
from smoothcert.report.document import (
    Axis,
    Block,
    Column,
    Figure,
    Gallery,
    Report,
    Section,
    Series,
    SeriesShape,
    Table,
    Tile,
)
from smoothcert.report.sections.provenance import facts
from smoothcert.report.sources import JobSource
from smoothcert.results.wording import DOWN, counted, given, number, percent

_ACCURACIES = {
    "clean_accuracy": "without noise",
    "noisy_accuracy": "under noise",
    "adversarial_accuracy": "under attack",
}
_LOSSES = {"loss": "loss", "discriminator_loss": "discriminator's loss"}


def report(source: JobSource, radii: Sequence[float] | None, beside: Sequence[JobSource]) -> Report:
    result, rows = source.result(TrainResult), source.rows(TrainRow)
    recipe, last = result.recipe, result.last_epoch
    accuracies, losses = (
        {field: name for field, name in names.items() if getattr(last, field) is not None}
        for names in (_ACCURACIES, _LOSSES)
    )
    tiles = [
        Tile(percent(getattr(last, field), DOWN), f"accuracy {name}", "estimate") for field, name in accuracies.items()
    ]
    answer = f"After {counted(last.epoch, 'epoch')} on {counted(recipe.inputs, 'input')}, "
    if accuracies:
        figures = " and ".join(f"{percent(getattr(last, field), DOWN)} {name}" for field, name in accuracies.items())
        answer += f"the model's accuracy on {counted(recipe.held_out, 'held-out input')} is {figures}."
    elif result.spread is not None:
        answer += f"the generator's images vary {result.spread:.2g} times as much as the data."
        tiles.append(Tile(number(result.spread), "spread, over the data's", "estimate"))
    else:
        answer += f"the loss is {number(last.loss)}. No inputs were held out, so there is no accuracy."

    drawn = [rows[int(place)] for place in thinned(range(len(rows)))]
    epochs = Axis("Epoch", "count")

    def lines(names: dict[str, str], *, estimates: bool) -> list[Series]:
        x = [row.epoch for row in drawn]
        shape: SeriesShape = "marked" if len(drawn) <= 40 else "line"
        return [
            Series(name, x, [getattr(row, field) for row in drawn], "estimate" if estimates else None, shape, tone)
            for tone, (field, name) in enumerate(names.items())
        ]

    blocks: list[Block] = [Figure("loss", "Loss", epochs, Axis("Mean over the epoch"), lines(losses, estimates=False))]
    if accuracies:
        share = Axis("Accuracy", "share")
        blocks.insert(0, Figure("accuracy", "On held-out inputs", epochs, share, lines(accuracies, estimates=True)))
    columns = [
        Column("Epoch", "count"),
        Column("Learning rate"),
        *(Column(name.capitalize()) for name in losses.values()),
    ]
    columns += [Column(f"Accuracy {name}", "percent", "estimate", DOWN) for name in accuracies.values()]
    table = [[row.epoch, row.learning_rate, *(getattr(row, field) for field in losses | accuracies)] for row in rows]
    sections = [Section("Training", [*blocks, Table("epochs", "Each epoch", columns, table)])]
    if result.samples and (pictures := source.pictures([(result.samples, "Generated images", "")])):
        sections.append(Section("Samples", [Gallery("What the generator makes", pictures)]))
    noise = f", σ = {given(recipe.sigma)}" if recipe.sigma else ""
    return Report(
        title="Training",
        subject=f"{recipe.architecture} on {source.file_name('dataset')} · method {recipe.method}{noise}",
        answer=answer,
        guaranteed=["The recipe and the seed below are those that the model was trained with."],
        not_guaranteed=[
            "Any robustness. These figures are estimates; a certify job on other inputs gives a guarantee."
        ],
        tiles=[*tiles, Tile(number(last.loss), "last loss"), Tile(f"{result.parameters:,}", "parameters")],
        sections=[*sections, Section("The new model", [facts("Recipe", {"model": result.model, **dict(recipe)})])],
    )
