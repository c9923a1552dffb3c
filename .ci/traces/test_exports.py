"""The pcapng as tshark reads it, and the Perfetto export as Perfetto's schema does."""

import subprocess
from collections import defaultdict

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def test_tshark_reads_every_packet_with_its_time_bytes_and_comment(run):
    fields = ["frame.time_epoch", "data.data", "frame.comment", "frame.interface_name"]
    command = ["tshark", "-n", "-r", run.export("run.pcapng"), "-T", "fields"]
    command += [word for field in fields for word in ("-e", field)]
    rows = [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]

    packets = run.entries("--kind", "tlp,dllp,transport-packet,control-packet")
    read = [(int(time.replace(".", "")), data, comment) for time, data, comment, _ in rows]
    assert read == [(it["picoseconds"] // 1000, it["bytes"], it["text"]) for it in packets]
    assert any(comment == "TLP with a bad LCRC" for _, _, comment in read)
    assert {row[3] for row in rows} == {
        "gpu0-usb4-control",
        "gpu0-usb4-transport",
        "gpu0-pcie-tunnel-tlp",
        "gpu0-pcie-tunnel-dllp",
        "gpu0-pcie-slot-tlp",
        "gpu0-pcie-slot-dllp",
    }


def test_perfettos_schema_decodes_the_export_with_nothing_left_over(run):
    data = run.export("run.pftrace").read_bytes()
    trace = Trace.FromString(data)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(data)

    tracks, events = {}, defaultdict(list)
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        else:
            event = packet.track_event
            is_counter = tracks[event.track_uuid].HasField("counter")
            assert is_counter == (event.type == TrackEvent.TYPE_COUNTER)
            events[event.track_uuid].append((packet.timestamp, event))

    pair = [TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END]
    for on_track in events.values():
        slices = [(time, event.type) for time, event in on_track if event.type in pair]
        assert [kind for _, kind in slices] == pair * (len(slices) // 2)
        assert [time for time, _ in slices] == sorted(time for time, _ in slices)

    named = {tracks[uuid].name: on_track for uuid, on_track in events.items()}
    (start, begin), (end, _) = named["Faults: link-drop"]
    assert (begin.name, end - start) == ("link-drop for 800 ms", 800_000_000)
    assert 2 < max(event.double_counter_value for _, event in named["Throughput: to GPU"]) < 4
