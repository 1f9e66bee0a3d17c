# Sourced by the other scripts. `use_venv FILE` makes .venv hold the packages pinned in FILE, and puts it on PATH.

root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
uv_pin=uv==0.13.15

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

# What pip is set to use for an option, by its environment variables or else its files.
pip_setting() {
    for section in :env: install global; do
        printf '%s\n' "$pip_config" | sed -n "s/^$section\.$1='\(.*\)'\$/\1/p"
    done | head -n 1 | sed 's/\\n/ /g'
}

# uv installs many times faster than pip, but reads none of pip's settings, so they are handed over here.
install_with_uv() (
    pip_config=$("$venv/bin/python" -m pip config list)
    value=$(pip_setting index-url) && [ -n "$value" ] && export UV_DEFAULT_INDEX="$value"
    value=$(pip_setting extra-index-url) && [ -n "$value" ] && export UV_INDEX="$value"
    value=$(pip_setting find-links | xargs | tr ' ' ,) && [ -n "$value" ] && export UV_FIND_LINKS="$value"
    value=$(pip_setting trusted-host) && [ -n "$value" ] && export UV_INSECURE_HOST="$value"
    value=$(pip_setting cert) && [ -n "$value" ] && export SSL_CERT_FILE="$value"
    value=$(pip_setting proxy) && [ -n "$value" ] && export ALL_PROXY="$value"
    offline=$(pip_setting no-index | grep -qixE '1|true|yes|on' && echo --no-index || true)
    # The strategy is pip's own: every index is searched for the pinned version.
    "$venv/bin/uv" pip install --quiet --no-config --python "$venv/bin/python" --index-strategy unsafe-best-match \
        $offline -r "$1"
)

use_venv() {
    # A copy of the file, made after the install succeeds, records what the environment holds.
    if ! is_recent_python "$venv/bin/python" || ! cmp -s "$root/$1" "$venv/$1"; then
        "$venv/bin/python" -m pip --version >/dev/null 2>&1 || create_venv
        echo "Installing $1 into $venv" >&2
        [ -x "$venv/bin/uv" ] || "$venv/bin/python" -m pip install -qq --disable-pip-version-check "$uv_pin" >&2 ||
            fail "Could not install $uv_pin."
        install_with_uv "$root/$1" >&2 || fail "Could not install $1."
        cp "$root/$1" "$venv/$1"
    fi
    PATH=$venv/bin:$PATH
    export PATH
    # Modules are compiled when first imported. Unless that is kept, each of the many processes would do it again.
    unset PYTHONDONTWRITEBYTECODE
}
