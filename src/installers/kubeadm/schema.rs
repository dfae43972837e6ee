//! The variables of the kubeadm installer, and as much as we know of the configurations that they are merged into.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::crd::schema::ADVICE;

pub static VARS: LazyLock<Value> = LazyLock::new(|| {
    // `bpa-node` also takes these numbers in quotes.
    let number = |least: u32, most: u32| {
        let advice = format!("write a plain number from {least} to {most}");
        json!({"type": ["integer", "string"], "pattern": "^[0-9]{1,9}$", "minimum": least, "maximum": most, ADVICE: advice})
    };
    let batch = json!({
        "type": ["integer", "string"], "pattern": "^[1-9][0-9]*%?$", "minimum": 1,
        ADVICE: "write a number or a percentage, such as 2 or 20%",
    });
    let flag =
        json!({"type": ["string", "number", "boolean"], ADVICE: "write one value, with commas between its parts"});
    let flags = json!({ADVICE: "write a map of flags without their dashes, such as `{max-pods: 200}`"});
    let network = json!({"enum": ["bpa", "none"]});
    fields([
        ("kube_network_plugin", network),
        ("kubeadm_cluster_config", cluster()),
        ("kubeadm_kubelet_config", kubelet()),
        ("kubeadm_proxy_config", proxy()),
        ("kubeadm_kubelet_args", with(map(flag), flags)),
        ("kubeadm_skip_phases", list(one_of(PHASES))),
        ("kubeadm_ignore_preflight_errors", list(text())),
        ("containerd_cri_options", containerd()),
        ("host_vxlan_port", number(1, u16::MAX.into())),
        ("host_containerd_package host_containerd_version host_containerd_rpm_repository", text()),
        ("cluster_ready_timeout cluster_drain_timeout", number(0, 999_999_999)),
        ("upgrade_batch", batch),
    ])
});

const PHASES: &str = "preflight certs certs/ca certs/apiserver certs/apiserver-kubelet-client certs/front-proxy-ca \
    certs/front-proxy-client certs/etcd-ca certs/etcd-server certs/etcd-peer certs/etcd-healthcheck-client \
    certs/apiserver-etcd-client certs/sa kubeconfig kubeconfig/admin kubeconfig/super-admin kubeconfig/kubelet \
    kubeconfig/controller-manager kubeconfig/scheduler etcd etcd/local control-plane control-plane/apiserver \
    control-plane/controller-manager control-plane/scheduler kubelet-start wait-control-plane upload-config \
    upload-config/kubeadm upload-config/kubelet upload-certs mark-control-plane bootstrap-token kubelet-finalize \
    kubelet-finalize/enable-client-cert-rotation addon addon/coredns addon/kube-proxy show-join-command";

const EVICTION_SIGNALS: &str = "memory.available allocatableMemory.available pid.available nodefs.available \
    nodefs.inodesFree imagefs.available imagefs.inodesFree containerfs.available containerfs.inodesFree";

const DNS_NAME: &str = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*";
const ADDRESS: &str = r"([0-9]{1,3}\.){3}[0-9]{1,3}|([0-9a-fA-F]*:){2,}[0-9a-fA-F.]*";
const QUANTITY: &str = r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?";

/// ClusterConfiguration, v1beta4.
fn cluster() -> Value {
    let flag = like("[^-].*", "write the flag's name without its dashes");
    let names =
        list(like(&format!(r"(\*\.)?{DNS_NAME}|{ADDRESS}"), "write a lower-case DNS name or an address, with no port"));
    let argument = with(fields([("name", flag), ("value", text())]), json!({"required": ["name"]}));
    let form = json!({ADVICE: "write a list, such as `[{name: audit-log-maxage, value: \"7\"}]`"});
    let arguments = ("extraArgs", with(list(argument), form));
    let environment = ("extraEnvs", list(fields([("name value", text()), ("valueFrom", table())])));
    let volume = fields([("name pathType", text()), ("hostPath mountPath", path()), ("readOnly", switch())]);
    let component = [arguments.clone(), environment.clone(), ("extraVolumes", list(volume))];
    let image = ("imageRepository imageTag", text());
    let local_etcd = fields([
        image.clone(),
        arguments,
        environment,
        ("dataDir", path()),
        ("serverCertSANs peerCertSANs", names.clone()),
    ]);
    let external_etcd = fields([("endpoints httpEndpoints", texts()), ("caFile certFile keyFile", text())]);
    fields([
        ("apiVersion kind clusterName kubernetesVersion controlPlaneEndpoint certificatesDir imageRepository", text()),
        ("apiServer", fields(component.clone().into_iter().chain([("certSANs", names)]))),
        ("controllerManager scheduler", fields(component)),
        ("etcd", fields([("local", local_etcd), ("external", external_etcd)])),
        ("networking", fields([("podSubnet serviceSubnet", text()), ("dnsDomain", domain())])),
        ("dns", fields([image, ("disabled", switch())])),
        ("proxy", fields([("disabled", switch())])),
        ("featureGates", map(switch())),
        ("encryptionAlgorithm", one_of("RSA-2048 RSA-3072 RSA-4096 ECDSA-P256 ECDSA-P384")),
        ("certificateValidityPeriod caCertificateValidityPeriod", duration()),
    ])
}

/// KubeletConfiguration, v1beta1.
fn kubelet() -> Value {
    let threshold = like(&format!("{QUANTITY}|[0-9.]+%"), "write an amount or a percentage, such as 500Mi or 10%");
    let authentication = fields([
        ("x509", fields([("clientCAFile", text())])),
        ("webhook", fields([("enabled", switch()), ("cacheTTL", duration())])),
        ("anonymous", fields([("enabled", switch())])),
    ]);
    let authorization = fields([
        ("mode", one_of("AlwaysAllow Webhook")),
        ("webhook", fields([("cacheAuthorizedTTL cacheUnauthorizedTTL", duration())])),
    ]);
    fields([
        (
            "address apiVersion cgroupRoot clusterDomain containerLogMaxSize containerRuntimeEndpoint contentType \
             healthzBindAddress imagePullCredentialsVerificationPolicy imageServiceEndpoint kind kubeReservedCgroup \
             kubeletCgroups memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf \
             showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile \
             tlsMinVersion tlsPrivateKeyFile volumePluginDir",
            text(),
        ),
        (
            "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
             enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
             failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
             mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault \
             serializeImagePulls serverTLSBootstrap singleProcessOOMKill",
            switch(),
        ),
        (
            "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod \
             iptablesDropBit iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS maxOpenFiles maxParallelImagePulls \
             nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj podPidsLimit registryBurst registryPullQPS",
            integer(),
        ),
        ("maxPods podsPerCore", between(0, i32::MAX)),
        ("port readOnlyPort healthzPort", between(0, u16::MAX.into())),
        ("imageGCHighThresholdPercent imageGCLowThresholdPercent", between(0, 100)),
        (
            "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod \
             fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency \
             nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods \
             streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod",
            duration(),
        ),
        ("allowedUnsafeSysctls enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites", texts()),
        ("cpuManagerPolicyOptions defaultPodSysctls qosReserved topologyManagerPolicyOptions", map(text())),
        ("kubeReserved systemReserved", fields([("cpu memory ephemeral-storage pid", quantity())])),
        ("evictionHard evictionMinimumReclaim evictionSoft", fields([(EVICTION_SIGNALS, threshold)])),
        ("evictionSoftGracePeriod", fields([(EVICTION_SIGNALS, duration())])),
        ("clusterDNS", list(like(ADDRESS, "write an address"))),
        ("registerWithTaints reservedMemory shutdownGracePeriodByPodPriority", list(table())),
        ("logging staticPodURLHeader tracing", table()),
        ("cgroupDriver", one_of("systemd cgroupfs")),
        ("configMapAndSecretChangeDetectionStrategy", one_of("Get Cache Watch")),
        ("cpuManagerPolicy", one_of("none static")),
        ("hairpinMode", one_of("promiscuous-bridge hairpin-veth none")),
        ("memoryManagerPolicy", one_of("None Static")),
        ("topologyManagerPolicy", one_of("none best-effort restricted single-numa-node")),
        ("topologyManagerScope", one_of("container pod")),
        ("authentication", authentication),
        ("authorization", authorization),
        ("crashLoopBackOff", fields([("maxContainerRestartPeriod", duration())])),
        ("featureGates", map(switch())),
        ("memorySwap", fields([("swapBehavior", one_of("NoSwap LimitedSwap"))])),
        ("memoryThrottlingFactor", json!({"type": "number"})),
        ("tlsCurvePreferences", list(integer())),
        ("userNamespaces", fields([("idsPerPod", integer())])),
    ])
}

/// KubeProxyConfiguration, v1alpha1.
fn proxy() -> Value {
    let periods = ("syncPeriod minSyncPeriod", duration());
    let masquerade = [periods.clone(), ("masqueradeBit", integer()), ("masqueradeAll", switch())];
    let ipvs = fields([
        periods,
        ("tcpTimeout tcpFinTimeout udpTimeout", duration()),
        ("scheduler", text()),
        ("excludeCIDRs", texts()),
        ("strictARP", switch()),
    ]);
    let conntrack = fields([
        ("maxPerCore min", integer()),
        ("tcpEstablishedTimeout tcpCloseWaitTimeout udpTimeout udpStreamTimeout", duration()),
        ("tcpBeLiberal", switch()),
    ]);
    fields([
        (
            "apiVersion bindAddress clusterCIDR detectLocalMode healthzBindAddress hostnameOverride kind \
             metricsBindAddress portRange showHiddenMetricsForVersion",
            text(),
        ),
        ("bindAddressHardFail enableProfiling windowsRunAsService", switch()),
        ("clientConnection detectLocal logging winkernel", table()),
        ("mode", json!({"enum": ["", "iptables", "ipvs", "nftables"]})),
        ("iptables", fields(masquerade.clone().into_iter().chain([("localhostNodePorts", switch())]))),
        ("nftables", fields(masquerade)),
        ("ipvs", ipvs),
        ("conntrack", conntrack),
        ("configSyncPeriod", duration()),
        ("featureGates", map(switch())),
        (
            "nodePortAddresses",
            list(like(&format!("primary|({ADDRESS})/[0-9]{{1,3}}"), "write a range, such as 192.0.2.0/24, or primary")),
        ),
        ("oomScoreAdj", integer()),
    ])
}

/// The CRI plugin's table. Which containerd a host has is not known here, so only the types are checked.
fn containerd() -> Value {
    fields([
        ("cni containerd image_decryption x509_key_pair_streaming", table()),
        ("registry", fields([("config_path", text()), ("auths configs headers mirrors", table())])),
        (
            "device_ownership_from_security_context disable_apparmor disable_cgroup disable_hugetlb_controller \
             disable_proc_mount disable_tcp_service enable_cdi enable_selinux enable_tls_streaming \
             enable_unprivileged_icmp enable_unprivileged_ports ignore_image_defined_volumes image_pull_with_sync_fs \
             netns_mounts_under_state_dir restrict_oom_score_adj tolerate_missing_hugetlb_controller",
            switch(),
        ),
        ("max_concurrent_downloads max_container_log_line_size selinux_category_range stats_collect_period", integer()),
        (
            "drain_exec_sync_io_timeout image_pull_progress_timeout sandbox_image stream_idle_timeout \
             stream_server_address stream_server_port unset_seccomp_profile",
            text(),
        ),
        ("cdi_spec_dirs ignore_deprecation_warnings", texts()),
    ])
}

/// Each schema comes with the names of all the fields that have it.
fn fields(groups: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let each = |(names, schema): (&'static str, Value)| names.split(' ').map(move |name| (name.into(), schema.clone()));
    json!({"type": "object", "properties": Map::from_iter(groups.into_iter().flat_map(each))})
}

fn with(mut schema: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| schema[key] = value.clone());
    schema
}

fn table() -> Value {
    json!({"type": "object"})
}

fn map(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn text() -> Value {
    json!({"type": "string"})
}

fn texts() -> Value {
    list(text())
}

fn switch() -> Value {
    json!({"type": "boolean"})
}

fn integer() -> Value {
    json!({"type": "integer"})
}

fn between(least: i32, most: i32) -> Value {
    json!({"type": "integer", "minimum": least, "maximum": most})
}

fn one_of(choices: &str) -> Value {
    json!({"enum": Vec::from_iter(choices.split(' '))})
}

fn like(pattern: &str, advice: &str) -> Value {
    json!({"type": "string", "pattern": format!("^({pattern})$"), ADVICE: advice})
}

fn path() -> Value {
    like("/.*", "write a path that begins with /")
}

fn domain() -> Value {
    like(DNS_NAME, "write a DNS name of lower-case letters, digits, '-' and '.'")
}

fn quantity() -> Value {
    like(QUANTITY, "write an amount as Kubernetes does, such as 500m or 1Gi")
}

fn duration() -> Value {
    let pattern = r"[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)";
    like(pattern, "write a time in h, m or s, such as 90s or 720h")
}
