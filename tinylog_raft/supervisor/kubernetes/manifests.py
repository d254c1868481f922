"""Builds a cluster's headless Service, StatefulSet and disruption budget."""

from typing import Any

from tinylog_raft.supervisor.kubernetes.spec import Spec

Object = dict[str, Any]

USER_ID = 10001  # This matches the Dockerfile.
DATA_DIR = "/var/lib/tinylog"
RUNTIME_DIR = "/run/tinylog"
AUTH_DIR = "/etc/tinylog/auth"
TLS_DIR = "/etc/tinylog/tls"
# This many pods bootstrap the cluster. Later pods join them, so growing past three changes no
# running pod.
_BOOTSTRAP_PODS = 3


def manifests(spec: Spec) -> list[Object]:
    return [_service(spec), _stateful_set(spec), _disruption_budget(spec)]


def _object(spec: Spec, api_version: str, kind: str, body: Object) -> Object:
    metadata = {"name": spec.name, "namespace": spec.namespace, "labels": _labels(spec)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": body}


def _labels(spec: Spec) -> Object:
    return {"app.kubernetes.io/name": "tinylog", "app.kubernetes.io/instance": spec.name}


def _service(spec: Spec) -> Object:
    body = {
        "clusterIP": "None",
        # No pod is ready until the first pods have found each other by these DNS names.
        "publishNotReadyAddresses": True,
        "selector": _labels(spec),
        "ports": [{"name": "tinylog", "port": spec.port, "targetPort": "tinylog"}],
    }
    return _object(spec, "v1", "Service", body)


def _disruption_budget(spec: Spec) -> Object:
    body = {"maxUnavailable": 1, "selector": {"matchLabels": _labels(spec)}}
    return _object(spec, "policy/v1", "PodDisruptionBudget", body)


def _stateful_set(spec: Spec) -> Object:
    claim: Object = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": spec.storage}},
    }
    if spec.storage_class:
        claim["storageClassName"] = spec.storage_class
    body = {
        "serviceName": spec.name,
        "replicas": spec.nodes,
        # If pods started one at a time, the first would wait for ever for the others.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": _labels(spec)},
        "template": {"metadata": {"labels": _labels(spec)}, "spec": _pod(spec)},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    return _object(spec, "apps/v1", "StatefulSet", body)


def _pod(spec: Spec) -> Object:
    # The runtime directory survives a crash of the container but not a loss of power, so a node can
    # tell the two apart.
    volumes: list[Object] = [{"name": "runtime", "emptyDir": {"medium": "Memory"}}]
    mounts: list[Object] = [
        {"name": "data", "mountPath": DATA_DIR},
        {"name": "runtime", "mountPath": RUNTIME_DIR},
    ]
    secrets = ("auth", spec.auth_secret, AUTH_DIR), ("tls", spec.tls_secret, TLS_DIR)
    for name, secret, directory in secrets:
        if secret:
            volumes.append({"name": name, "secret": {"secretName": secret, "defaultMode": 0o440}})
            mounts.append({"name": name, "mountPath": directory, "readOnly": True})
    return {
        "enableServiceLinks": False,  # Service links would be variables that begin with TINYLOG_.
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 60,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "fsGroup": USER_ID,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {"podAntiAffinity": _anti_affinity(spec)},
        "containers": [_container(spec) | {"volumeMounts": mounts}],
        "volumes": volumes,
    }


def _anti_affinity(spec: Spec) -> Object:
    term = {
        "labelSelector": {"matchLabels": _labels(spec)},
        "topologyKey": "kubernetes.io/hostname",
    }
    rule = term if spec.anti_affinity == "required" else {"weight": 100, "podAffinityTerm": term}
    return {f"{spec.anti_affinity}DuringSchedulingIgnoredDuringExecution": [rule]}


def _container(spec: Spec) -> Object:
    settings = {"runtime_dir": RUNTIME_DIR} | spec.settings
    return {
        "name": "tinylog",
        "image": spec.image,
        "command": ["tinylog", "serve"],
        "args": _arguments(spec),
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            *(
                # Kubernetes would expand $(NAME) in a value.
                {"name": variable, "value": text.replace("$", "$$")}
                for variable, text in variables(settings).items()
            ),
        ],
        "ports": [{"name": "tinylog", "containerPort": spec.port}],
        "resources": {"requests": {"cpu": spec.cpu, "memory": spec.memory}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        # After a loss of power a node checks its logs, which may take minutes.
        "startupProbe": _probe("/healthz", period_s=2, failures=900),
        "livenessProbe": _probe("/healthz", period_s=10, failures=30),
        # The delay lets a node catch up before an update or an eviction takes the next pod.
        # Evictions ignore minReadySeconds, and so do parallel updates in many versions of
        # Kubernetes.
        "readinessProbe": _probe("/readyz", period_s=2, failures=3) | {"initialDelaySeconds": 30},
    }


def variables(settings: dict[str, str | int | float | bool]) -> dict[str, str]:
    return {
        f"TINYLOG_{name.upper()}": str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in settings.items()
    }


def _arguments(spec: Spec) -> list[str]:
    def address(pod: str) -> str:
        return f"{pod}.{spec.name}.{spec.namespace}.svc.{spec.cluster_domain}:{spec.port}"

    first_pods = (f"{spec.name}-{ordinal}" for ordinal in range(min(spec.nodes, _BOOTSTRAP_PODS)))
    arguments = [
        f"--data-dir={DATA_DIR}/data",
        f"--listen=0.0.0.0:{spec.port}",
        f"--advertise={address('$(POD_NAME)')}",
        f"--peers={','.join(map(address, first_pods))}",
    ]
    if spec.auth_secret:
        arguments += [
            f"--cluster-secret-file={AUTH_DIR}/cluster-secret",
            f"--users-file={AUTH_DIR}/users",
        ]
    if spec.tls_secret:
        arguments += [
            f"--tls-cert={TLS_DIR}/tls.crt",
            f"--tls-key={TLS_DIR}/tls.key",
            f"--tls-ca={TLS_DIR}/ca.crt",
        ]
    return [*arguments, "--insecure"] if spec.insecure else arguments


def _probe(path: str, period_s: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": "tinylog"},
        "periodSeconds": period_s,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
