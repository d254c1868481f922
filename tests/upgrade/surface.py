"""python -m tests.upgrade.surface [--record | --release COMMIT]

Compares the public surface with its records. See docs/compatibility.md.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tests.upgrade import describe
from tests.upgrade.release import Release

RECORDS = Path(__file__).parent / "surfaces"
CURRENT = RECORDS / "current.json"


def load(path):
    return json.loads(path.read_text())


def save(path, surface):
    lines = (f"{json.dumps(subject)}: {json.dumps(facts)}" for subject, facts in surface.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def releases():
    return {path.stem: load(path) for path in sorted(RECORDS.glob("release-*.json"))}


def breaks(old, new):
    """What a program written against `old` could trip over in `new`."""
    found = []
    for subject, facts in old.items():
        if subject not in new:
            found.append(f"{subject} is gone")
            continue
        lost = [f for f in facts if f not in new[subject] and not f.startswith("requires")]
        demanded = [f for f in new[subject] if f not in facts and f.startswith("requires")]
        found += [f"{subject} has lost: {fact}" for fact in lost]
        found += [f"{subject} now {fact}" for fact in demanded]
    for subject in new.keys() - old.keys():
        if subject.startswith("node setting") and "requires a value" in new[subject]:
            found.append(f"{subject} is new, and has no default")
    return found


def broken_promises(surface):
    return [f"{name}: {line}" for name, old in releases().items() for line in breaks(old, surface)]


def changes(old, new):
    def lines(surface):
        return {*surface, *(f"{s}: {fact}" for s, facts in surface.items() for fact in facts)}

    gone, added = sorted(lines(old) - lines(new)), sorted(lines(new) - lines(old))
    return [f"- {line}" for line in gone] + [f"+ {line}" for line in added]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--record", action="store_true", help="accept the checkout's surface")
    parser.add_argument("--release", metavar="COMMIT", help="record a release's, for good")
    options = parser.parse_args()
    if options.release:
        with tempfile.TemporaryDirectory() as directory:
            printed = Release(directory, options.release).python(describe.__file__)
        save(RECORDS / f"release-{options.release}.json", json.loads(printed))
        return
    surface = describe.surface()
    if broken := broken_promises(surface):
        sys.exit("\n".join(broken))
    changed = changes(load(CURRENT), surface)
    print("\n".join(changed) or "The surface is as recorded.")
    if options.record:
        save(CURRENT, surface)
    elif changed:
        sys.exit(1)


if __name__ == "__main__":
    main()
