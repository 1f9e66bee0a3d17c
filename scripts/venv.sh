# Sourced by the other scripts. `use_venv FILE` makes .venv hold the packages pinned in FILE, and puts it on PATH.

root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv

fail() {
    echo "$1" >&2
    exit 1
}

is_recent_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11 python; do
        if is_recent_python "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    fail "Seckill needs Python 3.11 or later: install it, or name it in PYTHON."
}

create_venv() {
    python=$(find_python) || exit 1
    "$python" -c 'import ensurepip, venv' 2>/dev/null ||
        fail "$python cannot make virtual environments. On Debian or Ubuntu: sudo apt install python3-venv"
    "$python" -m venv --clear "$venv"
}

use_venv() {
    # A copy of the file, made after the install succeeds, records what the environment holds.
    if ! is_recent_python "$venv/bin/python" || ! cmp -s "$root/$1" "$venv/$1"; then
        "$venv/bin/python" -m pip --version >/dev/null 2>&1 || create_venv
        echo "Installing $1 into $venv" >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --compile -r "$root/$1" >&2 ||
            fail "Could not install $1."
        cp "$root/$1" "$venv/$1"
    fi
    PATH=$venv/bin:$PATH
    export PATH
}
