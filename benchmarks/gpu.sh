#!/usr/bin/env bash
# Run the GPU tests and the benchmarks that need no data or peer, and write the figures to a file.
#
#   pip install -e ".[cuda,test]"
#   benchmarks/gpu.sh [FILE.md [ARGUMENT_OF_SPEED_PY ...]]
#
# It stops within ten minutes, with the most wanted figures first. To try it without a GPU:
#
#   DEVICE=cpu benchmarks/gpu.sh trial.md --scale 0.01
set -uo pipefail
figures=$(realpath "${1:-gpu-figures.md}") device=${DEVICE:-gpu} python=${PYTHON:-python}
arguments=("${@:2}") deadline=${LIMIT_SECONDS:-570} status=0
cd "$(dirname "$0")/.." || exit

# Without a GPU its tests would be skipped, and pytest would still succeed.
devices=$("$python" -c "import jax; print(*(d.device_kind for d in jax.devices('$device')))") || exit

# step MOST_SECONDS COMMAND...: a failure or a lack of time is recorded, and the next step still runs.
step() {
  local left=$((deadline - SECONDS))
  if ((left <= 0)); then
    printf '\n**Not run, for lack of time:** `%s`\n' "${*:2}"
    status=1
  elif ! timeout --signal=INT --kill-after=10 $((left < $1 ? left : $1)) "${@:2}"; then
    printf '\n**Failed, or ran out of time:** `%s`\n' "${*:2}"
    status=1
  fi
}

speed() {
  step "$1" "$python" -u benchmarks/speed.py --device "$device" --no-peers "${arguments[@]}" --only "${@:2}"
}

{
  printf '# Figures on %s, %s\n\n```\n' "$devices" "$(date -u +%F)"
  step 150 "$python" -m pytest -q -m gpu --tb=short
  printf '```\n\n'
  speed 300 small large batches million
  speed 300 project all-genes nmf consensus command
  speed 300 held-out
  exit $status
} | tee "$figures"
