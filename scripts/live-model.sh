#!/bin/sh
# Puts a real model server and a tiny model in .cache/live, for `make test-live`.
set -eu
cd "$(dirname "$0")/.."
live=$PWD/.cache/live
mkdir -p "$live"

if [ ! -x "$live/llama/bin/llama-server" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "llama.cpp comes from conda-forge: install micromamba, then run this again." >&2
        exit 1
    }
    "$conda" create --quiet --yes --prefix "$live/llama" --channel conda-forge 'llama.cpp=*=cpu*'
fi

if [ ! -f "$live/model.gguf" ]; then
    # The converter's libraries stay out of the project's environment.
    .venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python "$live/converter"
    .venv/bin/uv pip install --quiet --python "$live/converter/bin/python" \
        gguf huggingface-hub ml-dtypes safetensors
    "$live/converter/bin/python" scripts/live/convert.py \
        HuggingFaceTB/SmolLM2-135M-Instruct "$live/model.gguf"
fi
