"""The baseline: ingest as one would first write it, with `json.loads` and `re` in file order.

It writes the same two tables, but reads only generated Quack v2 scans, scores no page and drops no repeat.
"""

import hashlib
import json
import re
import sys
import tarfile
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

BATCH = 20_000
ERRORS = {
    "read: connection reset by peer": "read/tcp.reset",
    "i/o timeout": "read/timeout",
    "Status lines do not match": "content/status_mismatch",
}


def compiled(path):
    entries = [json.loads(line) for line in path.read_bytes().split(b"\n") if line.strip()]
    last = {entry["fingerprint"]: entry["pattern"] for entry in entries}
    return [(name, re.compile(pattern, re.DOTALL)) for name, pattern in last.items()]


def load_signatures(folder):
    return [compiled(folder / f"{kind}_signatures.json") for kind in ("false_positive", "blockpage")]


def first_hit(signatures, text):
    return next((name for name, pattern in signatures if pattern.search(text)), None)


def number_for(text):
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def judged_probe(probe, false_positives, blockpages):
    reply = status = cleared = hit = None
    if page := probe.get("response"):
        headers = [f"{name}: {value}" for name, values in page["headers"].items() for value in values]
        status, reply = page["status_line"], "\r\n".join([page["status_line"], *headers, "", page["body"]])
        cleared, hit = first_hit(false_positives, reply), first_hit(blockpages, reply)
    specific = hit
    if hit and hit.startswith("f_gen"):
        specific = first_hit((one for one in blockpages if not one[0].startswith("f_gen")), reply)
    if hit and not cleared:
        outcome = f"content/blockpage:{hit}"
    elif error := probe.get("error"):
        outcome = next(name for ending, name in ERRORS.items() if error.endswith(ending))
        outcome += f":{status[:3]}" if status else ""
    else:
        outcome = "expected/match"
    return {
        "start_time": datetime.fromisoformat(probe["start_time"]),
        "end_time": datetime.fromisoformat(probe["end_time"]),
        "domain_is_control": "control_url" in probe,
        "matches_template": probe["matches_template"],
        "error": probe.get("error"),
        "status": status,
        "reply": reply,
        "page_id": number_for(reply) if reply else None,
        "blockpage_signature": specific or hit,
        "false_positive_signature": cleared,
        "is_known_blockpage": not cleared if cleared or hit else None,
        "page_signature": cleared or hit,
        "outcome": outcome,
    }


def verdict_of(line, tests):
    if line["controls_failed"]:
        return "invalid"
    if not line["anomaly"]:
        return "ok"
    if any(not (test["blockpage_signature"] or "f_gen").startswith("f_gen") for test in tests):
        return "blocked"
    cut = all(test["outcome"] in ("read/tcp.reset", "read/timeout") for test in tests)
    return "interference" if cut else "undetermined"


def rows_of(line, place, signatures):
    probes = [judged_probe(probe, *signatures) for probe in line["response"]]
    tests = [probe for probe in probes if not probe["domain_is_control"]]
    subject = {
        "measurement_id": number_for(f"{line['vp']} {line['test_url']} {tests[0]['start_time']}"),
        **place,
        "date": date.fromisoformat(line["response"][0]["start_time"][:10]),
        "protocol": line["service"],
        "vantage_ip": line["vp"],
        "country": line["location"].get("country_code"),
        "anomaly": line["anomaly"],
        "stateful_block": line["stateful_block"],
    }
    for number, (probe, raw) in enumerate(zip(probes, line["response"], strict=True)):
        probe.update(subject, probe=number, domain=raw.get("control_url", line["test_url"]))
        probe.update(tested_domain=line["test_url"], controls_failed=line["controls_failed"])
    for retry, test in enumerate(tests):
        test["retry"] = retry
    whole = {"start_time": probes[0]["start_time"], "probes": len(probes), "verdict": verdict_of(line, tests)}
    return {"probes": probes, "measurements": [{**tests[-1], **whole}]}


def main(dump, signature_folder, like, output):
    """`like` is an ingested folder, from which only the names and types of the columns are taken."""
    signatures, writers, rows = load_signatures(signature_folder), {}, {"probes": [], "measurements": []}
    for table in rows:
        (output / table).mkdir(parents=True)
        schema = pq.read_schema(like / table / "000001.parquet")
        plain = [(one.name, pa.string() if one.type == pa.string_view() else one.type) for one in schema]
        writers[table] = pq.ParquetWriter(
            output / table / "all.parquet", pa.schema(plain), compression="zstd"
        )

    def flush():
        for table, writer in writers.items():
            writer.write_table(pa.Table.from_pylist(rows[table], writer.schema))
            rows[table].clear()

    with tarfile.open(dump, "r:gz") as archive:
        for member in archive:
            for number, text in enumerate(archive.extractfile(member), 1):
                place = {"source": member.name.partition("/")[0], "file": member.name, "line": number}
                for table, found in rows_of(json.loads(text), place, signatures).items():
                    rows[table] += found
                if number % BATCH == 0:
                    flush()
    flush()
    for writer in writers.values():
        writer.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
