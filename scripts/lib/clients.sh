# shellcheck shell=bash
# Sourced after setup.sh: puts the newest Scrapy, or the newest release of four Redis clients, in
# build-clients/, and builds the workers of tests/serve/clients against those. No version is pinned,
# since the tests are there to notice when a client changes.

CLIENTS=$PWD/build-clients
WORKERS=$PWD/tests/serve/clients

# use_conda PACKAGE: puts conda-forge's build first on the PATH, where Debian's is too old.
use_conda() {
    local prefix=$CLIENTS/tools/$1
    if [[ ! -d $prefix/bin ]]; then
        is_present program micromamba || die "install micromamba, which is needed to get $1"
        say "Installing $1 in build-clients/ ..."
        micromamba create --quiet --yes --prefix "$prefix" --override-channels \
            --channel conda-forge "$1" >/dev/null || die "could not install $1"
    fi
    PATH=$prefix/bin:$PATH
}

install_redis_py() {
    [[ -x $CLIENTS/python/bin/pip ]] || "$PYTHON" -m venv "$CLIENTS/python"
    "$CLIENTS/python/bin/pip" install --quiet --disable-pip-version-check --upgrade redis
}

install_node_redis() {
    if ! is_present program npm || (($(node -p 'parseInt(process.versions.node)') < 20)); then
        use_conda nodejs
    fi
    npm install --silent --no-package-lock --prefix "$CLIENTS/node" redis@latest
}

install_go_redis() {
    # From 1.21 on, Go fetches a newer toolchain by itself if a module needs one.
    [[ $(go version 2>/dev/null) =~ \ go1\.([0-9]+) && ${BASH_REMATCH[1]} -ge 21 ]] ||
        use_conda go-nocgo
    mkdir -p "$CLIENTS/go"
    cp "$WORKERS/worker.go" "$CLIENTS/go"
    [[ -e $CLIENTS/go/go.mod ]] || echo 'module worker' >"$CLIENTS/go/go.mod"
    go -C "$CLIENTS/go" get github.com/redis/go-redis/v9@latest
    go -C "$CLIENTS/go" build -buildvcs=false -o worker
}

install_jedis() {
    is_present program mvn || install_packages maven
    rm -rf "$CLIENTS/java"
    mkdir -p "$CLIENTS/java"
    cp "$WORKERS/pom.xml" "$CLIENTS/java"
    mvn --quiet --batch-mode --file "$CLIENTS/java/pom.xml" dependency:copy-dependencies \
        -DoutputDirectory="$CLIENTS/java"
    javac -cp "$CLIENTS/java/*" -d "$CLIENTS/java" "$WORKERS/Worker.java"
}

# The tests then crawl with this Scrapy in place of Debian's.
install_scrapy() {
    require packages
    say "Installing the current Scrapy in build-clients/ ..."
    export SEEN_SCRAPY_PYTHON=$CLIENTS/scrapy/bin/python
    [[ -x $CLIENTS/scrapy/bin/pip ]] || "$PYTHON" -m venv "$CLIENTS/scrapy"
    "$CLIENTS/scrapy/bin/pip" install --quiet --disable-pip-version-check --upgrade scrapy \
        scrapy-redis
}

install_clients() {
    require test packages
    say "Installing the current clients in build-clients/ ..."
    install_redis_py
    install_node_redis
    install_go_redis
    install_jedis
}
