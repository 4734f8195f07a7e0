//! Every public path of the first release. That this compiles is the test.

#![expect(unused_imports, reason = "each only has to resolve")]

mod annotator {
    use annotator::cleanup::{handle, is_request};
    use annotator::ecs::{
        Addresses, ContainerDefinition, ContainerState, Definition, Deployment, Ecs, Lifecycle,
        TASKS_PER_CALL, Task, TaskPage, port_mapping,
    };
    use annotator::{
        Annotator, Change, Error, Handled, Message, MessageError, Sweep, SweepMode, SweepProgress,
        SweepReport, TaskEvent, compose,
    };
}

mod discovery {
    use discovery::function_url::{UrlResponse, handle};
    use discovery::prometheus::{Shard, TargetGroup, TargetLabels, target_groups};
    use discovery::status::{CatalogUse, Counts, LastSweep, Status, record_problems};
    use discovery::traefik::{
        Configuration, Exposure, OptionError, Options, Protocol, Route as Router, exposure, render,
    };
    use discovery::{Discovery, Filter, Query, QueryError, ReadError, Refusal, Route, SweepAge};
}

mod shared {
    use shared::aws::cloud_map::{
        CloudMap, Discovered, Instance, MAX_INSTANCES_PER_SERVICE, Namespace, Service,
        client_config,
    };
    use shared::aws::{
        AwsError, Clock, Pacer, QueryApi, bounded, causes, loader, optional, own_retry_budget, put,
    };
    use shared::placement::{Goal, Scope, Site, Standing, Step};
    use shared::record::codec::{
        CLUSTER_NAME, DecodeError, FORMAT, MAJOR_VERSION, SERVICE_NAME, TooLarge, decode, encode,
        strip,
    };
    use shared::record::{
        Attributes, ClusterArn, Container, Health, InvalidId, Labels, LeftOut, NetworkMode, Port,
        PortError, PortMapping, Protocol, Registration, ResolvedPort, ServiceArn, TaskId,
        TaskRecord, label_attributes,
    };
    use shared::settings::{
        PlacementKind, SettingError as _, Settings as _, Variable, Variables as _,
    };
    use shared::telemetry::{emit_metrics, init_logs};
    use shared::{
        AllowList, Entry, Error, Layout, Marker, Problem, Reason, Rendered, SettingError, Settings,
        Snapshot, Store, SweepSummary, Variables,
    };
}
