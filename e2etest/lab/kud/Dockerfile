# Stands in for the KUD image: like it, root with Ansible, and ./installer in the working directory.
ARG INSTALLER
FROM ${INSTALLER}
USER root
WORKDIR /usr/src/multicloud-k8s
COPY kud/installer.sh installer
COPY bare-install.sh .
