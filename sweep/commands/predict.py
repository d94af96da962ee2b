"""`uqsweep predict`."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from sweep.commands.shared_flags import MethodName, ModelPlugins, OutputFile, Reading
from sweep.common.files import is_standard_output
from sweep.common.flags import INPUT_NOISE, MAIN, RESULTS, flag
from sweep.common.own_files import output_file
from sweep.tables.options import ReadOptions, RowsToPredict

if TYPE_CHECKING:
    import pandas as pd


def predict(
    folder: Annotated[str, flag(MAIN)],
    /,
    *,
    data: Annotated[str, flag(MAIN, "FILE")],
    output: OutputFile,
    method: MethodName = None,
    level: Annotated[float, flag(MAIN, "P")] = 0.9,
    quantiles: Annotated[list[str] | None, flag(RESULTS, "P,...")] = None,
    exceeds: Annotated[list[str] | None, flag(RESULTS, "X,...", allow_leading_hyphen=True)] = None,
    adapt: Annotated[bool, flag(RESULTS)] = False,
    time: Annotated[str | None, flag(RESULTS, "COL,...")] = None,
    explain: Annotated[bool, flag(RESULTS)] = False,
    input_std: Annotated[list[str] | None, flag(INPUT_NOISE, "COL=STD")] = None,
    propagation: Annotated[str | None, flag(INPUT_NOISE, "RULE")] = None,
    plugin: ModelPlugins = None,
    reading: Reading = None,
) -> None:
    """Write a table's rows, in order, with a saved model's predictions added.

    For example:
      uqsweep predict sweeps/storms-wind --data new.csv --output predictions.csv

    Args:
        folder: A sweep's folder, or a model's. Several targets give `<target>_mean` and so on.
        data: The table. Its features are matched by name.
        level: The probability between `lower` and `upper`.
        quantiles: Add a column for each, such as 0.1,0.5.
        exceeds: Add the chance that the target is above each value, such as 34,64.
        adapt: Adapt `lower` and `upper` to the labels of earlier rows, where the table has them.
        time: For --adapt, the columns that order the rows. Default: as launched, or else the table's order.
        explain: Add each feature's part in `mean` and in `std`, as Shapley values.
        input_std: A feature's noise in its units, as COL=VALUE or COL=COL_OF_STDS. Repeatable.
        propagation: The rule that carries that noise through: monte_carlo (the default), taylor1, taylor2,
            moment_matching, gauss_hermite or unscented.
    """
    from sweep.common.plugins import load_plugins
    from sweep.data.sources import read_source, stream_source
    from sweep.models.adapting import read_adaptation
    from sweep.models.request import PredictionRequest, side_by_side
    from sweep.models.several_targets import by_target
    from sweep.models.uncertain_inputs import NoiseRequest, plan_noise
    from sweep.results.loading import read_models
    from sweep.tables.write import check_format, write_table
    from sweep.views.terminal.screen import Screen

    request = PredictionRequest.checked(level, quantiles or [], exceeds or [], explain)
    destination = output_file(output, plugin or [])
    check_format(destination)
    load_plugins(plugin or [])
    each_saved = read_models(folder, method)
    # Several targets' models were launched with the same flags.
    encoder = each_saved[0].encoder
    options = RowsToPredict.of(reading or ReadOptions(), encoder.missing)
    source = data, options, encoder.feature_names
    can_stream = all(saved.encoder.rows_are_independent for saved in each_saved) and not adapt
    chunks = stream_source(*source) if can_stream else iter([read_source(*source)])
    first = next(chunks)
    output_file(output, [first.path] if first.path else [])
    # Finds a missing column or a bad cell before the wait for torch.
    noises = [plan_noise(saved, first, NoiseRequest(input_std, propagation)) for saved in each_saved]
    for noise in noises:
        noise.encoder.transform(first)
    adaptations = [read_adaptation(saved, first, adapt, time) for saved in each_saved]

    from sweep.models.model import Model

    screen, counts = Screen(keep_stdout_clean=is_standard_output(destination)), Counter[str]()

    def predicted_chunks() -> Iterator["pd.DataFrame"]:
        models = [Model(saved) for saved in each_saved]
        for chunk in chain([first], chunks):
            if encoder.image and destination.exists():
                output_file(output, [file.path for file in encoder.image.bank(chunk).frames.files])
            answers = {}
            for model, noise, adaptation in zip(models, noises, adaptations, strict=True):
                answer = model.answer(chunk, request, noise)
                answers[model.target] = adaptation.applied(answer, level) if adaptation else answer
            predictions = by_target(answers)
            counts.update(rows=len(predictions), outside=int(predictions["outside_training"].sum()))
            # A method may warn about each batch.
            caught[:] = {(item.category, str(item.message)): item for item in caught}.values()
            yield side_by_side(chunk.cells, predictions)

    with screen.passing_on(first.notes) as caught:
        write_table(predicted_chunks(), destination, like=first)
    what = ", and of ".join(f"{saved.target} by {saved.method}" for saved in each_saved)
    screen.show(f"Wrote {counts['rows']:,} predictions of {what} to {output}.")
    outside = counts["outside"]
    if outside:
        screen.warn(
            f"{outside:,} row(s) lie outside the training data. The column outside_training marks them."
        )
