# The packages that only Debian's unstable suite has new enough. They need no newer libraries than their hosts have.
ARG BASE
FROM ${BASE}
ARG CHECK_VALID_UNTIL=true
WORKDIR /packages
RUN sed -i 's/ bookworm / sid /' /etc/apt/sources.list \
 && apt-get -o "Acquire::Check-Valid-Until=$CHECK_VALID_UNTIL" update \
 && apt-get -o APT::Sandbox::User=root download containerd sudo-rs \
 && rm -r /var/lib/apt/lists/*
