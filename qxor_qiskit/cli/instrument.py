"""Commands for SpinQ's instruments and their emulator."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from qxor_common.files import write_atomically
from qxor_qiskit.cli import common
from qxor_qiskit.cli.common import Json, note, print_json, print_table
from qxor_qiskit.io.writing import csv_file, to_csv

if TYPE_CHECKING:
    from qxor_nmr.spinq.backend import SpinQBackend
    from qxor_nmr.spinq.driver import ModelName
    from qxor_nmr.spinq.tasks import PhaseOrigin

_INSTRUMENT_HELP = "The instrument, as spinq:HOST or spinq:HOST:PORT."
Device = Annotated[str, Option(help="A bundled device name, or a device file.")]
OptionalDevice = Annotated[
    str | None, Option(help="A bundled device name or a device file. Default: the model's.")
]
Model = Annotated[str | None, Option(help="lab (the default: a Gemini Lab), mini or triangulum.")]
Send = Annotated[
    str | None,
    Option(help="gates (the default), which the instrument compiles, or our pulses."),
]


def emulate(
    port: Annotated[
        int | None, Option(help="The TCP port, or 0 for any free one. Default: the model's.")
    ] = None,
    host: Annotated[
        str, Option(help="The address to listen on. The default admits this computer alone.")
    ] = "127.0.0.1",
    model: Model = None,
    device: OptionalDevice = None,
    acquisition_seconds: Annotated[
        float, Option(help="Wait this long for each acquisition. The instrument takes 15.")
    ] = 0.0,
    swap_bits: Annotated[
        bool, Option("--swap-bits", help="Answer with spin 0 as the last bit.")
    ] = False,
    transpose: Annotated[
        bool, Option("--transpose", help="Answer with matrices column by column.")
    ] = False,
    phase_per_pulse: Annotated[
        bool,
        Option("--phase-per-pulse", help="Count an offset's phase from each pulse's start."),
    ] = False,
) -> None:
    """Serve an instrument's protocol from simulated spins, until Ctrl-C.

    Any login is accepted, unless SPINQ_EMULATOR_PASSWORD is set.
    """
    from qxor_nmr.spinq.contact import Convention
    from qxor_nmr.spinq.driver import choose_model
    from qxor_nmr.spinq.emulator import Emulator

    machine, spins = choose_model(cast("ModelName | None", model), device)
    origin: PhaseOrigin = "pulse" if phase_per_pulse else "sequence"
    with (
        Emulator(
            spins,
            model=machine.name,
            host=host,
            port=machine.port if port is None else port,
            password=os.environ.get("SPINQ_EMULATOR_PASSWORD") or None,
            acquisition_s=acquisition_seconds,
            convention=Convention(not swap_bits, transpose, phase_origin=origin),
        ) as emulator,
        suppress(KeyboardInterrupt),
    ):
        address = f"[{host}]" if ":" in host else host
        query = f"?model={machine.name}" * (machine.name != "lab")
        print(
            f"Emulating {device or spins.name} at spinq:{address}:{emulator.port}{query}",
            flush=True,
        )
        note("Its results are simulated. Ctrl-C stops it.")
        while True:
            time.sleep(3600)


def contact(
    backend: Annotated[str, Option(help=_INSTRUMENT_HELP)],
    model: Model = None,
    send: Send = None,
    device: OptionalDevice = None,
    resubmit: common.Resubmit = False,
    yes: common.Yes = False,
    as_json: Json = False,
) -> None:
    """Check an instrument on known states, and show the conventions that it follows."""
    from qxor_qiskit.execution.jobs.tasks import recorded_tasks

    instrument = _instrument(backend, model, send, device)
    tasks = instrument.setup_tasks
    plan = f"{tasks} tasks, about {tasks * instrument.seconds_per_task:g} s of device time"
    common.confirm_remote(plan, remote=True, yes=yes)
    with recorded_tasks(instrument, resubmit=common.resubmission(resubmit)):
        found = instrument.first_contact()
    convention = found.convention
    facts = {"first_bit": instrument.device.spin_names[0 if convention.hydrogen_first else -1]}
    if instrument.returns_density_matrix:
        facts["matrix"] = "column by column" if convention.transposed else "row by row"
    if instrument.send == "pulses":
        senses = {1: "as modelled", -1: "reversed", 0: "not as modelled, so refused"}
        facts["frequency_offsets"] = senses[convention.offset_sign]
        if convention.offset_sign:
            facts["phase_origin"] = convention.phase_origin
    if as_json:
        print_json(facts | {"fidelities": found.fidelities})
        return
    for probe, fidelity in found.fidelities.items():
        print(f"{probe}: fidelity {fidelity:.3f}")
    for name, value in facts.items():
        print(f"{name.replace('_', ' ').capitalize()}: {value}")


def experiment(
    backend: Annotated[str | None, Option(help=_INSTRUMENT_HELP)] = None,
    emulated: Annotated[
        bool, Option("--emulate", help="Rehearse on an emulator started for this run.")
    ] = False,
    model: Model = None,
    send: Send = None,
    device: OptionalDevice = None,
    qelm: Annotated[
        str,
        Option(help="What the QELM measures: grid, rows, auto (rows if the grid fails) or none."),
    ] = "grid",
    report: common.Report = None,
    resubmit: common.Resubmit = False,
    yes: common.Yes = False,
    as_json: Json = False,
) -> None:
    """Run the paper's XOR procedure and a two-spin QELM on an instrument, beside its twin."""
    if emulated == (backend is not None):
        raise ValueError("give either --backend spinq:HOST or --emulate")
    from qxor_nmr.spinq.emulator import Emulator
    from qxor_qiskit.report.instrument import instrument_sections, summary_tables
    from qxor_qiskit.report.page import write_report
    from qxor_qiskit.studies.instrument import InstrumentProcedure

    with ExitStack() as stack:
        if backend is None:
            emulator = stack.enter_context(Emulator(device, model=cast("ModelName | None", model)))
            backend = f"spinq:127.0.0.1:{emulator.port}"
            note(f"Rehearsing on an emulator at {backend}, so every figure is simulated.")
        instrument = _instrument(backend, model, send, device)
        procedure = InstrumentProcedure(
            instrument, qelm=qelm, resubmit=common.resubmission(resubmit)
        )
        common.confirm_remote(procedure.plan(), remote=not emulated, yes=yes)
        instrument.log_in()
        with common.progress_bar() as progress:
            results = procedure.run(progress)
    tables = summary_tables(results)
    if as_json:
        frames = {table.name: table.frame for table in tables}
        print_json(frames | {"density_matrices": results.density_matrices()})
    else:
        for table in tables:
            print_table(table)
    if verdict := results.grid_verdict():
        (note if as_json else print)(verdict)
    if report:
        sections = instrument_sections(results, emulated=emulated)
        note(f"Report: {write_report(report, 'XOR on a desktop NMR machine', sections)}")


def angles(
    model: Annotated[
        Path | None, Argument(help="A saved two-qubit model; the paper's VQC by default.")
    ] = None,
    row: Annotated[
        str | None,
        Option(help="The input, such as 0,1. For the paper's VQC, 1,1 by default."),
    ] = None,
    rotation: Annotated[str | None, Option(help="The paper's circuit: ry or rx.")] = None,
    device: Device = "gemini-lab",
    output: Annotated[Path | None, Option(help="Write the table to this CSV file.")] = None,
    pulse_file: Annotated[
        Path | None, Option(help="Write the compiled pulses to this .spinq file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a trained circuit's angles and pulse widths, for entry into an instrument by hand."""
    if model and (rotation or row is None):
        raise ValueError("a saved model needs --row, and has its own rotations")
    from qiskit import transpile

    from qxor_nmr.spinq.pulse_file import PULSE_FILE, write_spinq
    from qxor_qiskit import NMRBackend, load_model, xor_vqc
    from qxor_qiskit.cli.estimators import bind_row
    from qxor_qiskit.display import Table
    from qxor_qiskit.report.instrument import ANGLE_FORMATS
    from qxor_qiskit.studies.instrument import ANGLE_COLUMNS, angle_table
    from qxor_qiskit.studies.published import XOR_INPUTS, XOR_TARGETS

    text = "1,1" if row is None else row
    if output and pulse_file and output.resolve() == pulse_file.resolve():
        raise ValueError(f"--output and --pulse-file both name {output}: give each its own file")
    if output:
        common.check_output(output, model, csv_file("a table of angles", ANGLE_COLUMNS))
    if pulse_file:
        common.check_output(pulse_file, model, PULSE_FILE)
    if model:
        fitted = load_model(model, "exact")
    else:
        fitted = xor_vqc(rotation or "ry").fit(XOR_INPUTS, XOR_TARGETS)
    circuit = bind_row(fitted, text)
    frame = angle_table(circuit, device)
    if as_json:
        print_json(frame)
    else:
        print_table(Table("angles", f"The circuit for input {text}.", frame, ANGLE_FORMATS))
    twin = NMRBackend(device)
    if twin.device.shares_channels:
        note("The spins share a channel, so these pulses turn both. --pulse-file's are selective.")
    if output:
        write_atomically(output, to_csv(frame))
    if pulse_file:
        write_spinq(twin.pulse_sequence(transpile(circuit, twin)), pulse_file, device)


def pulses(
    file: Annotated[Path, Argument(help="A .spinq pulse file.")],
    device: Device = "gemini-lab",
    as_json: Json = False,
) -> None:
    """List the pulses of a .spinq file, and the populations they leave on the simulated spins."""
    import pandas as pd

    from qxor_nmr import NMRBackend
    from qxor_nmr.spinq.pulse_file import read_spinq
    from qxor_nmr.spinq.tasks import to_channels
    from qxor_qiskit.display import Table

    twin = NMRBackend(device)
    sequence = read_spinq(file, twin.device)
    names = twin.device.spin_names
    channels = zip(names, to_channels(sequence, twin.device), strict=True)
    slices = pd.DataFrame(
        [(name, *dict(piece).values()) for name, channel in channels for piece in channel],
        columns=["spin", "width_µs", "amplitude", "phase_degrees", "detuning_hz"],
    )
    chances = twin.density_matrix(sequence).diagonal().real
    populations = pd.DataFrame(
        [(first, second, chances[first + 2 * second]) for first in (0, 1) for second in (0, 1)],
        columns=[*names, "population"],
    )
    if as_json:
        print_json({"slices": slices, "populations": populations})
        return
    caption = f"{file.name}: {sequence.duration_s * 1e6:.2f} µs."
    print_table(Table("slices", caption, slices, dict.fromkeys(slices.columns, ".2f")))
    caption = f"Simulated on {twin.device.name}, from 00."
    print_table(Table("populations", caption, populations, {"population": ".4f"}))


def _instrument(name: str, model: str | None, send: str | None, device: str | None) -> SpinQBackend:
    from qxor_nmr.spinq.backend import SpinQBackend

    kind, _, address = name.partition(":")
    if kind != "spinq":
        raise ValueError("`--backend` must name an instrument or an emulator, as spinq:HOST[:PORT]")
    options = {"model": model, "send": send, "device": device}
    return SpinQBackend.from_address(address, **{k: v for k, v in options.items() if v is not None})
