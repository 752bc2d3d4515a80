#!/usr/bin/env bash
# Runs a job from a clone, and sets the clone up on first use.
#
#   ./spark-submit.sh [SPARK FLAGS] JOB ARGS    a job; --help lists them
#   ./spark-submit.sh test [PYTEST ARGS]        the tests; add `-m slow` for clusters, stores, installs and crashes
#   ./spark-submit.sh lint                      style, types and import layers
#
# CMDI_SPARK=3.5, 4.0 or 4.1 uses that Spark instead of 4.3. PYTHON names the interpreter to set up with.
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)

fail() {
    echo "error: $*" >&2
    exit 2
}

# Each Spark runs on these Pythons, and the first that is installed is used. Infomap has no wheel for 3.15.
spark=${CMDI_SPARK:-4.3}
venv=$root/.venv-$spark pins=requirements-spark$spark.txt
case $spark in
    4.3) pythons="3.14 3.15" venv=$root/.venv pins=requirements.txt ;;
    4.1) pythons="3.14 3.13 3.12 3.11" ;;
    4.0) pythons="3.13 3.12 3.11" ;;
    3.5) pythons="3.12 3.11" ;;
    *) fail "CMDI_SPARK is '$spark'; give 4.3, 4.1, 4.0 or 3.5." ;;
esac

require_java() {
    "${JAVA_HOME:+$JAVA_HOME/bin/}java" -version &>/dev/null ||
        fail "Spark needs Java, and there is none ${JAVA_HOME:+in JAVA_HOME or }on the PATH. Install Java 25" \
            "(Debian, Ubuntu: 'sudo apt install openjdk-25-jre-headless'; Fedora: 'sudo dnf install" \
            "java-25-openjdk-headless'; macOS: 'brew install --cask temurin@25'), or point JAVA_HOME at one."
}

make_venv() {
    local python known='import sys; sys.exit("%d.%d" % sys.version_info[:2] not in sys.argv)'
    for python in ${PYTHON:-$(printf 'python%s ' $pythons) python3}; do
        if "$python" -c "$known" $pythons &>/dev/null; then
            "$python" -m venv --clear "$venv" >&2 ||
                fail "$python cannot make a virtual environment. On Debian or Ubuntu: 'sudo apt install python3-venv'."
            return
        fi
    done
    fail "Spark $spark needs Python ${pythons// / or } here. Install it, or name it in PYTHON."
}

# Installs a file of pins. The copy in the environment says that this has been done, and for which pins.
install() {
    cmp -s "$root/conf/$1" "$venv/$1" && [[ -x $venv/bin/python ]] && return
    require_java
    (
        # Two first jobs may start together.
        if command -v flock >/dev/null; then flock 9; fi
        cmp -s "$root/conf/$1" "$venv/$1" && [[ -x $venv/bin/python ]] && exit
        echo "Installing conf/$1 into $venv, once" >&2
        # New pins may need another Python, and have other kernels and jars to warm up.
        if [[ $1 == "$pins" ]]; then make_venv; fi
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$root/conf/$1" >&2
        cp "$root/conf/$1" "$venv/$1"
    ) 9<"$root/conf/$1"
}

# One small job fetches the jars, compiles the kernels and saves Spark's classes. Without it the first job would.
warm_up() {
    [[ -e $venv/warmed ]] && return
    echo "Fetching jars and compiling kernels, once" >&2
    local folder
    folder=$(mktemp -d)
    "$venv/bin/python" -m compileall -qq "$root/lib" || true
    "$venv/bin/python" -P -m spark_cmdi demo "$folder/run" --block-size 4000 &>/dev/null || true
    rm -rf "$folder"
    touch "$venv/warmed"
}

install "$pins"
# The pinned PySpark brings its own Spark, which another installation's would not match.
unset SPARK_HOME
export PYTHONPATH=$root/lib${PYTHONPATH:+:$PYTHONPATH}

case "${1:---help}" in
    test)
        install requirements-dev.txt
        cd "$root"
        exec "$venv/bin/python" -m pytest "${@:2}"
        ;;
    lint)
        install requirements-dev.txt
        cd "$root"
        "$venv/bin/python" -m ruff check
        "$venv/bin/python" -m ruff format --check
        "$venv/bin/python" -m mypy
        exec "$venv/bin/lint-imports"
        ;;
    -h | --help | --version) ;;
    *) warm_up ;;
esac
exec "$venv/bin/python" -P -m spark_cmdi.submit "$@"
