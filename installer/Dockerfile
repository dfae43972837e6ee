ARG BASE=debian:bookworm-slim
FROM ${BASE}

# ssh refuses to run for a user that has no name. Bytecode stays: the root is read-only, so none could be cached.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ansible-core openssh-client \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /usr/share/doc /usr/share/man /usr/share/locale \
        /usr/lib/python3/dist-packages/ansible_test \
    && useradd --uid 65532 --create-home --home-dir /home/bpa bpa

COPY . /installer
WORKDIR /installer
ENV HOME=/home/bpa LANG=C.UTF-8
USER 65532:65532
