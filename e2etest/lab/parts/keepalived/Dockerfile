# keepalived, and whatever it needs that a new host lacks.
FROM localhost/lab-debian12
RUN mkdir -p /packages/partial \
 && apt-get update \
 && apt-get install -y --no-install-recommends --download-only -o Dir::Cache::archives=/packages keepalived \
 && rm -r /packages/partial /packages/lock /var/lib/apt/lists/*
