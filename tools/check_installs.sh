#!/usr/bin/env bash
# Install the last commit from a wheel, an sdist and a git URL, each into a new environment, and
# run a comparison and a suite from outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv tools
tools/bin/pip install --quiet build uv
git clone --quiet "$root" clone
tools/bin/python -m build --outdir dist clone > build.log

for source in dist/*.whl dist/*.tar.gz "git+file://$root"; do
    echo "== $source"
    rm -rf environment results
    "${PYTHON:-python3}" -m venv environment
    tools/bin/uv pip install --quiet --python environment/bin/python "$source"
    environment/bin/keras-shift compare pima --seeds 1 --methods sequential,fisher --out results
    test -s results/report.html
    environment/bin/keras-shift run keel --scale smoke --out results/keel
    test -s results/keel/report.html
done
