AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: cloudmap-sd - Prometheus and Traefik discovery for Amazon ECS, through AWS Cloud Map

# Logical ids are part of the contract: renaming a resource replaces it, and with it the URL, the
# tokens or the records. docs/guide/install.md is the manual.

Parameters:
  Placement:
    Type: String
    Default: catalog
    AllowedValues: [catalog, in-place]
    Description: >-
      Where records are kept. catalog uses the stack's own namespace. in-place writes to the
      instances that ECS registers: read docs/reference/placements.md first.
  Namespaces:
    Type: String
    Default: ""
    AllowedPattern: ^([^\s,*?]+(,[^\s,*?]+)*)?$
    ConstraintDescription: must be Cloud Map namespace names, separated by commas, with no spaces
    Description: For in-place, the names of the Cloud Map namespaces to annotate, separated by commas.
  Clusters:
    Type: String
    Default: ""
    AllowedPattern: ^((arn:[a-z-]+:ecs:[a-z0-9-]+:[0-9]{12}:cluster/)?[A-Za-z0-9_-]+(,(arn:[a-z-]+:ecs:[a-z0-9-]+:[0-9]{12}:cluster/)?[A-Za-z0-9_-]+)*)?$
    ConstraintDescription: must be cluster names or ARNs, separated by commas, with no spaces
    Description: ECS cluster names or ARNs, separated by commas. Empty means all in this Region.
  TraefikParameters:
    Type: String
    Default: ""
    # Lambda allows 4 KB for all variables.
    MaxLength: 2000
    AllowedPattern: ^((version=v?(2[.]11|3([.][0-9]{1,3})?)([.][0-9]{1,3})?|cluster=([*]|[A-Za-z0-9_%:/-]+)|exposedByDefault=(true|false)|ruleSyntax=v[23]|traffic=(production|test|all)|(service|namespace|label|account|region|supplier|host|catchAll)=[^&\s]+|(defaultRule|constraints)=[^&]*)(&|$))*$
    ConstraintDescription: >-
      must be parameters of /traefik as in a URL, such as version=3.7&cluster=prod, in at most 2,000
      characters
    Description: >-
      The defaults of /traefik, such as version=3.7&cluster=prod. Traefik needs those two, from here
      or from its URL: the release of your oldest Traefik, and the cluster that it serves.
  Shards:
    Type: String
    Default: "4"
    AllowedValues: ["4", "16"]
    Description: Cloud Map services that hold the records. 4 are safe to 3,400 tasks, 16 to 13,000.
  NamespaceQuota:
    Type: String
    Default: "2000"
    AllowedPattern: ^[1-9][0-9]{0,5}$
    ConstraintDescription: must be a whole number from 1 to 999999
    Description: The account's Cloud Map quota of instances per namespace, for the capacity alarm.
  LabelPrefixes:
    Type: String
    Default: ""
    AllowedPattern: ^([^\s,]+(,[^\s,]+)*)?$
    ConstraintDescription: must be prefixes, separated by commas, with no spaces
    Description: >-
      Prefixes of Docker labels to copy besides the Prometheus, Traefik and cloudmap.* labels,
      separated by commas.
  TagPrefixes:
    Type: String
    Default: ""
    AllowedPattern: ^([^\s,][^,]*(,[^\s,][^,]*)*)?$
    ConstraintDescription: must be prefixes, separated by commas, with no space after a comma
    Description: Prefixes of task and service tags to copy, separated by commas. Empty means no tags.
  StandaloneTasks:
    Type: String
    Default: all
    AllowedPattern: ^(all|none|[0-9]{1,6})$
    ConstraintDescription: must be all, none, or whole seconds up to 999999
    Description: >-
      Which tasks without a service are recorded: all, none, or those that have run for this many
      seconds. Each record is a billed instance.
  SweepMinutes:
    Type: String
    Default: "5"
    AllowedValues: ["2", "5", "10", "15", "30", "60"]
    Description: Minutes between sweeps, which correct whatever sent no event.
  CacheSeconds:
    Type: String
    Default: ""
    AllowedPattern: ^([0-9]{1,3})?$
    ConstraintDescription: must be empty, or a whole number from 0 to 999
    Description: How long a read of Cloud Map is reused. Empty means 1 for catalog and 5 for in-place.
  Auth:
    Type: String
    Default: token
    AllowedValues: [token, iam]
    Description: >-
      token generates one secret for Prometheus and one for Traefik. iam needs signed requests,
      which neither can make without a proxy.
  ReservedConcurrency:
    Type: String
    Default: ""
    AllowedPattern: ^([1-9][0-9]{0,3})?$
    ConstraintDescription: must be empty, or a whole number from 1 to 9999
    Description: >-
      Concurrency reserved for, and the most used by, the discovery function. Empty reserves none,
      because a new account has none to spare.
  AlarmTopic:
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?$
    ConstraintDescription: must be empty, or the ARN of a standard SNS topic
    Description: The ARN of an SNS topic for the alarms. Empty means that they notify nobody.
  NewInstancesPerDay:
    Type: String
    Default: "100"
    AllowedPattern: ^[1-9][0-9]{0,6}$
    ConstraintDescription: must be a whole number from 1 to 9999999
    Description: >-
      The alarm's threshold for new Cloud Map instances in a day. If AWS does not prorate them, each
      100 a day cost $300 a month.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
    Description: Days for which the functions' logs are kept.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: The functions' processor. It must be the one that they were built for.
  FunctionUrl:
    Type: String
    Default: enabled
    AllowedValues: [enabled, disabled]
    Description: >-
      With disabled, nothing is on the internet, and `cloudmap-sd serve` answers the polls. A Region
      that has no Function URLs needs that.
  AllowedCidrs:
    Type: String
    Default: ""
    AllowedPattern: ^((((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])[.]){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])(/(3[0-2]|[12]?[0-9]))?|([0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F]{0,4}(/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?)(,|$))*$
    ConstraintDescription: must be ranges such as 203.0.113.0/24, separated by commas, with no spaces
    Description: The address ranges that may call the URL, separated by commas. Empty means all.
  PermissionsBoundary:
    Type: String
    Default: ""
    AllowedPattern: ^(arn:[a-z-]+:iam::([0-9]{12}|aws):policy/[A-Za-z0-9_+=,.@/-]+)?$
    ConstraintDescription: must be empty, or the ARN of an IAM policy
    Description: The ARN of a policy to set as the permissions boundary of every role.
  Sources:
    Type: String
    Default: ""
    # Lambda allows 4 KB for all variables.
    MaxLength: 3000
    AllowedPattern: ^(arn:[a-z-]+:servicediscovery:[a-z0-9-]+:[0-9]{12}:namespace/ns-[a-z0-9-]+(;optional)?(;role=arn:[a-z-]+:iam::[0-9]{12}:role/cloudmap-sd/[A-Za-z0-9_+=.@-]+)?(;optional)?(,|$))*$
    ConstraintDescription: >-
      must be other stacks' Source outputs, each with or without ;optional, separated by commas, with
      no spaces, in at most 3,000 characters
    Description: >-
      Other stacks to serve too: their Source outputs, separated by commas. Add ;optional to one that
      polls may go without.
  ReaderAccounts:
    Type: String
    Default: ""
    AllowedPattern: ^([0-9]{12}(,[0-9]{12})*)?$
    ConstraintDescription: must be account ids of 12 digits, separated by commas, with no spaces
    Description: The accounts whose stacks may read this one's records, separated by commas.

Rules:
  InPlaceNeedsNamespaces:
    RuleCondition: !Equals [!Ref Placement, in-place]
    Assertions:
      - Assert: !Not [!Equals [!Ref Namespaces, ""]]
        AssertDescription: With Placement=in-place, set Namespaces to the namespaces to annotate.
  UrlNeedsItsRegion:
    RuleCondition:
      Fn::Contains:
        - [ap-east-2, ap-south-2, ap-southeast-4, ap-southeast-5, ap-southeast-6, ap-southeast-7,
           ca-west-1, cn-northwest-1, eu-central-2, il-central-1, me-central-1, mx-central-1,
           us-gov-east-1, us-gov-west-1]
        - !Ref AWS::Region
    Assertions:
      - Assert: !Equals [!Ref FunctionUrl, disabled]
        AssertDescription: This Region has no Function URLs. Set FunctionUrl to disabled.

Mappings:
  # Two intervals and five minutes.
  BySweepMinutes:
    "2": { OverdueSeconds: 540 }
    "5": { OverdueSeconds: 900 }
    "10": { OverdueSeconds: 1500 }
    "15": { OverdueSeconds: 2100 }
    "30": { OverdueSeconds: 3900 }
    "60": { OverdueSeconds: 7500 }

Conditions:
  InPlace: !Equals [!Ref Placement, in-place]
  AllClusters: !Equals [!Ref Clusters, ""]
  SixteenShards: !Equals [!Ref Shards, "16"]
  TokenAuth: !Equals [!Ref Auth, token]
  Reserves: !Not [!Equals [!Ref ReservedConcurrency, ""]]
  Notifies: !Not [!Equals [!Ref AlarmTopic, ""]]
  # Those of the rule above. cfn-lint heeds no other condition on a type that a Region lacks.
  RegionLacksUrls: !Or
    - !Or
      - !Equals [!Ref AWS::Region, ap-east-2]
      - !Equals [!Ref AWS::Region, ap-south-2]
      - !Equals [!Ref AWS::Region, ap-southeast-4]
      - !Equals [!Ref AWS::Region, ap-southeast-5]
      - !Equals [!Ref AWS::Region, ap-southeast-6]
      - !Equals [!Ref AWS::Region, ap-southeast-7]
      - !Equals [!Ref AWS::Region, ca-west-1]
    - !Or
      - !Equals [!Ref AWS::Region, cn-northwest-1]
      - !Equals [!Ref AWS::Region, eu-central-2]
      - !Equals [!Ref AWS::Region, il-central-1]
      - !Equals [!Ref AWS::Region, me-central-1]
      - !Equals [!Ref AWS::Region, mx-central-1]
      - !Equals [!Ref AWS::Region, us-gov-east-1]
      - !Equals [!Ref AWS::Region, us-gov-west-1]
  HasUrl: !And [!Equals [!Ref FunctionUrl, enabled], !Not [!Condition RegionLacksUrls]]
  OpenUrl: !And [!Condition HasUrl, !Condition TokenAuth]
  Bounded: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasSources: !Not [!Equals [!Ref Sources, ""]]
  HasReaders: !Not [!Equals [!Ref ReaderAccounts, ""]]
  # GovCloud has only the text format, which passes our own JSON lines on as they are.
  JsonLogs: !Not [!Equals [!Ref AWS::Partition, aws-us-gov]]

Globals:
  Function:
    Handler: bootstrap
    Runtime: provided.al2023
    Architectures: [!Ref Architecture]
    Environment:
      Variables:
        CLOUDMAP_SD_CATALOG: !Ref Namespace
        CLOUDMAP_SD_SHARDS: !Ref Shards
        CLOUDMAP_SD_NAMESPACE_QUOTA: !Ref NamespaceQuota
        CLOUDMAP_SD_PLACEMENT: !Ref Placement
        CLOUDMAP_SD_NAMESPACES: !Ref Namespaces
        CLOUDMAP_SD_CLUSTERS: !Ref Clusters
        CLOUDMAP_SD_LABEL_PREFIXES: !Ref LabelPrefixes
        CLOUDMAP_SD_TAG_PREFIXES: !Ref TagPrefixes
        CLOUDMAP_SD_STANDALONE_TASKS: !Ref StandaloneTasks
        CLOUDMAP_SD_CACHE_SECONDS: !Ref CacheSeconds
    LoggingConfig:
      LogFormat: !If [JsonLogs, JSON, Text]
      # Embedded metrics count as INFO, so a higher level would blind the alarms.
      ApplicationLogLevel: !If [JsonLogs, INFO, !Ref AWS::NoValue]
      # At INFO, Lambda adds lines of its own to every poll.
      SystemLogLevel: !If [JsonLogs, WARN, !Ref AWS::NoValue]

Resources:
  # ---- The catalog ----

  Namespace:
    Type: AWS::ServiceDiscovery::HttpNamespace
    Properties:
      Name: !Sub ${AWS::StackName}.catalog
      Description: Task records of cloudmap-sd. Only its annotator writes here.

  Shard0:
    Type: AWS::ServiceDiscovery::Service
    Properties: { Name: tasks-0, NamespaceId: !Ref Namespace }
  Shard1:
    Type: AWS::ServiceDiscovery::Service
    Properties: { Name: tasks-1, NamespaceId: !Ref Namespace }
  Shard2:
    Type: AWS::ServiceDiscovery::Service
    Properties: { Name: tasks-2, NamespaceId: !Ref Namespace }
  Shard3:
    Type: AWS::ServiceDiscovery::Service
    Properties: { Name: tasks-3, NamespaceId: !Ref Namespace }
  Shard4:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-4, NamespaceId: !Ref Namespace }
  Shard5:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-5, NamespaceId: !Ref Namespace }
  Shard6:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-6, NamespaceId: !Ref Namespace }
  Shard7:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-7, NamespaceId: !Ref Namespace }
  Shard8:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-8, NamespaceId: !Ref Namespace }
  Shard9:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-9, NamespaceId: !Ref Namespace }
  Shard10:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-10, NamespaceId: !Ref Namespace }
  Shard11:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-11, NamespaceId: !Ref Namespace }
  Shard12:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-12, NamespaceId: !Ref Namespace }
  Shard13:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-13, NamespaceId: !Ref Namespace }
  Shard14:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-14, NamespaceId: !Ref Namespace }
  Shard15:
    Type: AWS::ServiceDiscovery::Service
    Condition: SixteenShards
    Properties: { Name: tasks-15, NamespaceId: !Ref Namespace }

  # A Cloud Map service that has instances cannot be deleted: on Delete this empties them. On
  # Create, and when a setting changes, it queues a sweep. What invokes the annotator depends on
  # it, and so is deleted first.
  CleanUp:
    Type: Custom::CleanUp
    Properties:
      ServiceToken: !GetAtt Annotator.Arn
      ServiceTimeout: 600
      Services: [!Ref Shard0, !Ref Shard1, !Ref Shard2, !Ref Shard3]
      QueueUrl: !Ref Queue
      # Not read: a change here is what makes CloudFormation send an Update.
      Settings:
        - !Ref Placement
        - !Ref Namespaces
        - !Ref Clusters
        - !Ref Shards
        - !Ref LabelPrefixes
        - !Ref TagPrefixes
        - !Ref StandaloneTasks
      # DependsOn cannot name a resource that has a condition; a reference can.
      After: !If [SixteenShards, !Ref ExtraShardsCleanUp, !Ref AWS::NoValue]

  # Going back to 4 shards deletes this one alone.
  ExtraShardsCleanUp:
    Type: Custom::CleanUp
    Condition: SixteenShards
    DependsOn: ExtraShardsPolicy
    Properties:
      ServiceToken: !GetAtt Annotator.Arn
      ServiceTimeout: 600
      Services:
        - !Ref Shard4
        - !Ref Shard5
        - !Ref Shard6
        - !Ref Shard7
        - !Ref Shard8
        - !Ref Shard9
        - !Ref Shard10
        - !Ref Shard11
        - !Ref Shard12
        - !Ref Shard13
        - !Ref Shard14
        - !Ref Shard15

  # ---- The write path: ECS events and sweeps, through two queues, to the annotator ----

  TaskEvents:
    Type: AWS::Events::Rule
    # In 0.1.0 this rule took the stops too. It gives them up only once they have their own way.
    DependsOn: StopQueueToAnnotator
    Properties:
      Description: ECS tasks that run, and the launches of services
      EventPattern:
        source: [aws.ecs]
        detail-type: [ECS Task State Change]
        detail:
          $or:
            - { lastStatus: [RUNNING], desiredStatus: [RUNNING] }
            # A task's first event. It may replace one whose loss of health has sent none.
            - { version: [1], group: [{ prefix: "service:" }] }
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          # Only what the annotator reads: a whole event carries environment overrides. Every
          # placeholder is quoted, so that a field that is absent still leaves valid JSON.
          InputTransformer:
            InputPathsMap:
              id: $.id
              taskArn: $.detail.taskArn
              clusterArn: $.detail.clusterArn
              version: $.detail.version
              lastStatus: $.detail.lastStatus
              desiredStatus: $.detail.desiredStatus
              group: $.detail.group
              createdAt: $.detail.createdAt
            InputTemplate: >-
              {"id": "<id>", "detail-type": "ECS Task State Change", "detail": {"group": "<group>",
              "taskArn": "<taskArn>", "clusterArn": "<clusterArn>", "version": "<version>",
              "lastStatus": "<lastStatus>", "desiredStatus": "<desiredStatus>",
              "createdAt": "<createdAt>"}}

  # Stops have a queue of their own, so that none waits behind a deploy's starts.
  TaskStops:
    Type: AWS::Events::Rule
    Properties:
      Description: ECS tasks that are told to stop
      EventPattern:
        source: [aws.ecs]
        detail-type: [ECS Task State Change]
        detail:
          desiredStatus: [STOPPED]
      Targets:
        - Id: queue
          Arn: !GetAtt StopQueue.Arn
          # The same as that of TaskEvents.
          InputTransformer:
            InputPathsMap:
              id: $.id
              taskArn: $.detail.taskArn
              clusterArn: $.detail.clusterArn
              version: $.detail.version
              lastStatus: $.detail.lastStatus
              desiredStatus: $.detail.desiredStatus
              group: $.detail.group
              createdAt: $.detail.createdAt
            InputTemplate: >-
              {"id": "<id>", "detail-type": "ECS Task State Change", "detail": {"group": "<group>",
              "taskArn": "<taskArn>", "clusterArn": "<clusterArn>", "version": "<version>",
              "lastStatus": "<lastStatus>", "desiredStatus": "<desiredStatus>",
              "createdAt": "<createdAt>"}}

  SweepSchedule:
    Type: AWS::Events::Rule
    DependsOn: CleanUp
    Properties:
      Description: Compares all tasks with Cloud Map
      ScheduleExpression: !Sub rate(${SweepMinutes} minutes)
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          Input: '{"sweep":{}}'

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      # EventBridge cannot send to a queue that uses the AWS-managed KMS key.
      SqsManagedSseEnabled: true
      # Six times the function's timeout, as Lambda advises. The annotator shortens it on failure.
      VisibilityTimeout: 360
      MessageRetentionPeriod: 86400
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 10

  StopQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 360
      MessageRetentionPeriod: 86400
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 10

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: [sqs:SendMessage]
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt TaskEvents.Arn, !GetAtt SweepSchedule.Arn]

  StopQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref StopQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: [sqs:SendMessage]
            Resource: !GetAtt StopQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt TaskStops.Arn]

  # Not in the function's `Events`, which cannot have a DependsOn.
  QueueToAnnotator:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: [CleanUp, QueuePolicy]
    Properties:
      EventSourceArn: !GetAtt Queue.Arn
      FunctionName: !Ref Annotator
      BatchSize: 10
      FunctionResponseTypes: [ReportBatchItemFailures]
      # The least that Lambda allows. ECS's and Cloud Map's rate limits are the whole account's.
      ScalingConfig: { MaximumConcurrency: 2 }

  StopQueueToAnnotator:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: [CleanUp, StopQueuePolicy]
    Properties:
      EventSourceArn: !GetAtt StopQueue.Arn
      FunctionName: !Ref Annotator
      BatchSize: 10
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: { MaximumConcurrency: 2 }

  Annotator:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: annotator }
    Properties:
      CodeUri: .
      Description: Copies the labels and addresses of ECS tasks to Cloud Map
      Role: !GetAtt AnnotatorRole.Arn
      MemorySize: 256
      Timeout: 60
      # It requeues its own work, a chain that Lambda would otherwise cut after 16.
      RecursiveLoop: Allow
      LoggingConfig: { LogGroup: !Ref AnnotatorLogs }
      Environment:
        Variables:
          CLOUDMAP_SD_QUEUE_URL: !Ref Queue

  AnnotatorLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /cloudmap-sd/${AWS::StackName}/annotator
      RetentionInDays: !Ref LogRetentionDays

  ServiceHistoryQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/what changed in this service
      LogGroupNames: [!Ref AnnotatorLogs]
      QueryString: |
        filter message = "a service changed" and service = "YOUR-SERVICE"
        | fields @timestamp, cluster, definition, deployment, added, updated, not_ready, removed, weights, changed_labels, state
        | sort @timestamp desc

  PeriodHistoryQuery:
    Type: AWS::Logs::QueryDefinition
    Properties:
      Name: !Sub ${AWS::StackName}/what changed in this period
      LogGroupNames: [!Ref AnnotatorLogs]
      QueryString: |
        filter message = "a service changed"
        | fields @timestamp, cluster, service, definition, added, not_ready, removed, weights, changed_labels, state
        | sort @timestamp asc

  AnnotatorRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: lambda.amazonaws.com }
            Action: [sts:AssumeRole]
      Policies:
        - PolicyName: annotator
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Without CreateLogGroup, a last line cannot bring a deleted group back.
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt AnnotatorLogs.Arn
              - Sid: TakeMessages
                Effect: Allow
                Action:
                  - sqs:ReceiveMessage
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ChangeMessageVisibility
                Resource: [!GetAtt Queue.Arn, !GetAtt StopQueue.Arn]
              - Sid: Requeue
                Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt Queue.Arn
              - Sid: ReadTasks
                Effect: Allow
                Action:
                  - !If [AllClusters, ecs:ListClusters, !Ref AWS::NoValue]
                  - ecs:ListTasks
                  - ecs:DescribeTasks
                  - ecs:DescribeTaskDefinition
                  - ecs:DescribeServices
                  - ecs:DescribeServiceDeployments
                  - ecs:ListServiceDeployments
                  - ecs:DescribeContainerInstances
                  - ec2:DescribeInstances
                  - ssm:DescribeInstanceInformation
                Resource: "*"
              # Records name the namespace and service in which ECS publishes each port.
              - Sid: ReadNames
                Effect: Allow
                Action:
                  - !If [InPlace, servicediscovery:ListNamespaces, !Ref AWS::NoValue]
                  - servicediscovery:GetNamespace
                  - servicediscovery:GetService
                  - servicediscovery:ListServices
                Resource: "*"
              # The call takes a namespace's HttpName, which gains a suffix when a name is reused.
              - Sid: ReadRecords
                Effect: Allow
                Action: [servicediscovery:DiscoverInstances]
                Resource: "*"
                Condition:
                  StringLikeIfExists:
                    servicediscovery:NamespaceName: !If
                      - InPlace
                      - !Split
                        - ","
                        - !Sub
                          - ${AWS::StackName}.catalog*,${Others}*
                          - Others: !Join ["*,", !Split [",", !Ref Namespaces]]
                      - - !Sub ${AWS::StackName}.catalog*
              - Sid: KeepOwnInstances
                Effect: Allow
                Action:
                  - servicediscovery:GetInstance
                  - servicediscovery:ListInstances
                  - servicediscovery:RegisterInstance
                  - servicediscovery:DeregisterInstance
                Resource:
                  - !GetAtt Shard0.Arn
                  - !GetAtt Shard1.Arn
                  - !GetAtt Shard2.Arn
                  - !GetAtt Shard3.Arn
              # IAM cannot confine these calls to a namespace, and a shared namespace's services
              # have its owner's account in their ARNs.
              - !If
                - InPlace
                - Sid: AnnotateInstancesOfEcs
                  Effect: Allow
                  Action:
                    - servicediscovery:GetInstance
                    - servicediscovery:GetInstancesHealthStatus
                    - servicediscovery:RegisterInstance
                    - servicediscovery:DeregisterInstance
                  Resource: !Sub arn:${AWS::Partition}:servicediscovery:${AWS::Region}:*:service/*
                - !Ref AWS::NoValue
              # Cloud Map makes these calls in our name, for an instance with a DNS record.
              - !If
                - InPlace
                - Sid: KeepHealthChecksOfEcs
                  Effect: Allow
                  Action:
                    - route53:GetHealthCheck
                    - route53:CreateHealthCheck
                    - route53:UpdateHealthCheck
                    - route53:DeleteHealthCheck
                  Resource: "*"
                - !Ref AWS::NoValue

  # Not part of the role, which is updated before ExtraShardsCleanUp is deleted: going back to 4
  # shards would take away the right to empty the other 12.
  ExtraShardsPolicy:
    Type: AWS::IAM::Policy
    Condition: SixteenShards
    Properties:
      PolicyName: extra-shards
      Roles: [!Ref AnnotatorRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: KeepOwnInstances
            Effect: Allow
            Action:
              - servicediscovery:GetInstance
              - servicediscovery:ListInstances
              - servicediscovery:RegisterInstance
              - servicediscovery:DeregisterInstance
            Resource:
              - !GetAtt Shard4.Arn
              - !GetAtt Shard5.Arn
              - !GetAtt Shard6.Arn
              - !GetAtt Shard7.Arn
              - !GetAtt Shard8.Arn
              - !GetAtt Shard9.Arn
              - !GetAtt Shard10.Arn
              - !GetAtt Shard11.Arn
              - !GetAtt Shard12.Arn
              - !GetAtt Shard13.Arn
              - !GetAtt Shard14.Arn
              - !GetAtt Shard15.Arn

  # ---- The read path: the URL that Prometheus and Traefik poll ----

  Discovery:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: discovery }
    Properties:
      CodeUri: .
      Description: Answers Prometheus and Traefik from Cloud Map
      Role: !GetAtt DiscoveryRole.Arn
      # Lambda shares out CPU by memory. Sources need a whole core, and room for all their records.
      MemorySize: !If [HasSources, 2048, !If [InPlace, 1024, !If [SixteenShards, 1024, 512]]]
      Timeout: 10
      ReservedConcurrentExecutions: !If [Reserves, !Ref ReservedConcurrency, !Ref AWS::NoValue]
      LoggingConfig: { LogGroup: !Ref DiscoveryLogs }
      Environment:
        Variables:
          CLOUDMAP_SD_ALLOWED_CIDRS: !Ref AllowedCidrs
          CLOUDMAP_SD_AUTH: !Ref Auth
          CLOUDMAP_SD_PROMETHEUS_SECRET: !If [TokenAuth, !GetAtt PrometheusToken.Id, ""]
          CLOUDMAP_SD_SOURCES: !Ref Sources
          CLOUDMAP_SD_TRAEFIK_PARAMETERS: !Ref TraefikParameters
          CLOUDMAP_SD_TRAEFIK_SECRET: !If [TokenAuth, !GetAtt TraefikToken.Id, ""]

  DiscoveryLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /cloudmap-sd/${AWS::StackName}/discovery
      RetentionInDays: !Ref LogRetentionDays

  DiscoveryRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: lambda.amazonaws.com }
            Action: [sts:AssumeRole]
      Policies:
        - PolicyName: discovery
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt DiscoveryLogs.Arn
              - Sid: ReadNames
                Effect: Allow
                Action:
                  - servicediscovery:GetNamespace
                  - !If [InPlace, servicediscovery:ListNamespaces, !Ref AWS::NoValue]
                  - !If [InPlace, servicediscovery:ListServices, !Ref AWS::NoValue]
                Resource: "*"
              - Sid: ReadRecords
                Effect: Allow
                Action: [servicediscovery:DiscoverInstances]
                Resource: "*"
                Condition:
                  StringLikeIfExists:
                    servicediscovery:NamespaceName: !If
                      - InPlace
                      - !Split
                        - ","
                        - !Sub
                          - ${AWS::StackName}.catalog*,${Others}*
                          - Others: !Join ["*,", !Split [",", !Ref Namespaces]]
                      - - !Sub ${AWS::StackName}.catalog*
              - !If
                - TokenAuth
                - Sid: ReadTokens
                  Effect: Allow
                  Action: [secretsmanager:GetSecretValue]
                  Resource: [!GetAtt PrometheusToken.Id, !GetAtt TraefikToken.Id]
                - !Ref AWS::NoValue
              # A template cannot pick the roles out of Sources, so they are known by their path.
              - !If
                - HasSources
                - Sid: AssumeReaderRoles
                  Effect: Allow
                  Action: [sts:AssumeRole]
                  Resource: !Sub arn:${AWS::Partition}:iam::*:role/cloudmap-sd/*
                - !Ref AWS::NoValue
              - !If
                - HasSources
                - Sid: ReadSourcesWithoutRole
                  Effect: Allow
                  Action: [servicediscovery:DiscoverInstances]
                  Resource: "*"
                  Condition:
                    StringLikeIfExists: { servicediscovery:NamespaceName: "*.catalog*" }
                - !Ref AWS::NoValue

  # For the role of a task that runs `cloudmap-sd serve --stack`: discovery's rights, and the stack's
  # settings.
  ServePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets cloudmap-sd serve answer polls for its stack
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadSettings
            Effect: Allow
            Action: [cloudformation:DescribeStacks]
            Resource: !Ref AWS::StackId
          - Sid: ReadNames
            Effect: Allow
            Action:
              - servicediscovery:GetNamespace
              - !If [InPlace, servicediscovery:ListNamespaces, !Ref AWS::NoValue]
              - !If [InPlace, servicediscovery:ListServices, !Ref AWS::NoValue]
            Resource: "*"
          - Sid: ReadRecords
            Effect: Allow
            Action: [servicediscovery:DiscoverInstances]
            Resource: "*"
            Condition:
              StringLikeIfExists:
                servicediscovery:NamespaceName: !If
                  - InPlace
                  - !Split
                    - ","
                    - !Sub
                      - ${AWS::StackName}.catalog*,${Others}*
                      - Others: !Join ["*,", !Split [",", !Ref Namespaces]]
                  - - !Sub ${AWS::StackName}.catalog*
          - !If
            - TokenAuth
            - Sid: ReadTokens
              Effect: Allow
              Action: [secretsmanager:GetSecretValue]
              Resource: [!GetAtt PrometheusToken.Id, !GetAtt TraefikToken.Id]
            - !Ref AWS::NoValue
          - !If
            - HasSources
            - Sid: AssumeReaderRoles
              Effect: Allow
              Action: [sts:AssumeRole]
              Resource: !Sub arn:${AWS::Partition}:iam::*:role/cloudmap-sd/*
            - !Ref AWS::NoValue
          - !If
            - HasSources
            - Sid: ReadSourcesWithoutRole
              Effect: Allow
              Action: [servicediscovery:DiscoverInstances]
              Resource: "*"
              Condition:
                StringLikeIfExists: { servicediscovery:NamespaceName: "*.catalog*" }
            - !Ref AWS::NoValue

  # For the stacks of other accounts that have this one among their Sources.
  ReaderRole:
    Type: AWS::IAM::Role
    Condition: HasReaders
    Properties:
      Path: /cloudmap-sd/
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { AWS: !Split [",", !Ref ReaderAccounts] }
            Action: [sts:AssumeRole]
      Policies:
        - PolicyName: reader
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ReadNames
                Effect: Allow
                Action: [servicediscovery:GetNamespace]
                Resource: "*"
              - Sid: ReadRecords
                Effect: Allow
                Action: [servicediscovery:DiscoverInstances]
                Resource: "*"
                Condition:
                  StringLikeIfExists:
                    servicediscovery:NamespaceName: !Sub ${AWS::StackName}.catalog*

  # Not the function's `FunctionUrlConfig`: SAM adds the two permissions only for a literal NONE.
  # With NONE, Lambda lets every request through and the function checks the token.
  Url:
    Type: AWS::Lambda::Url
    Condition: HasUrl
    Properties:
      TargetFunctionArn: !GetAtt Discovery.Arn
      AuthType: !If [TokenAuth, NONE, AWS_IAM]

  UrlPermission:
    Type: AWS::Lambda::Permission
    Condition: OpenUrl
    Properties:
      FunctionName: !Ref Discovery
      Action: lambda:InvokeFunctionUrl
      Principal: "*"
      FunctionUrlAuthType: NONE

  UrlInvokePermission:
    Type: AWS::Lambda::Permission
    Condition: OpenUrl
    # Lambda refuses two changes to one function's policy at the same time.
    DependsOn: UrlPermission
    Properties:
      FunctionName: !Ref Discovery
      Action: lambda:InvokeFunction
      Principal: "*"
      InvokedViaFunctionUrl: true

  # Letters and digits only, so that a token can stand in a URL as a Basic password. Any change to
  # GenerateSecretString makes a new token. A secret's Id is its ARN.
  PrometheusToken:
    Type: AWS::SecretsManager::Secret
    Condition: TokenAuth
    Properties:
      Description: !Sub Opens /prometheus, /status and /metrics of ${AWS::StackName}
      GenerateSecretString: { PasswordLength: 48, ExcludePunctuation: true }

  TraefikToken:
    Type: AWS::SecretsManager::Secret
    Condition: TokenAuth
    Properties:
      Description: !Sub Opens /traefik, /status and /metrics of ${AWS::StackName}
      GenerateSecretString: { PasswordLength: 48, ExcludePunctuation: true }

  # ---- Alarms: docs/operate/alarms.md has a section for each ----

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The annotator gave up on a message. See DeadLettersAlarm in docs/operate/alarms.md.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  QueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Task starts are waiting. See QueueAgeAlarm in docs/operate/alarms.md.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{ Name: QueueName, Value: !GetAtt Queue.QueueName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 300
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  StopQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Task stops are waiting. See StopQueueAgeAlarm in docs/operate/alarms.md.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{ Name: QueueName, Value: !GetAtt StopQueue.QueueName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 300
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  # It goes by the annotator's own count, so that it needs no poll, and fires if that never runs.
  SweepAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    DependsOn: QueueToAnnotator
    Properties:
      AlarmDescription: Sweeps do not finish. See SweepAgeAlarm in docs/operate/alarms.md.
      Metrics:
        - Id: m1
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: cloudmap-sd
              MetricName: SweepsFinished
              Dimensions: [{ Name: Catalog, Value: !Ref Namespace }]
            Stat: Sum
            Period: !FindInMap [BySweepMinutes, !Ref SweepMinutes, OverdueSeconds]
        # Where a period has no value, CloudWatch would look further back, and the alarm would be late.
        - Id: sweeps
          ReturnData: true
          Expression: FILL(m1, 0)
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  CatalogUseAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The catalog is over 70% full. See CatalogUseAlarm in docs/operate/alarms.md.
      Namespace: cloudmap-sd
      MetricName: CatalogUsePercent
      Dimensions: [{ Name: Catalog, Value: !Ref Namespace }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 70
      # There is one value a sweep, and sweeps may be further apart than the period.
      TreatMissingData: ignore
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  NewInstancesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Task churn may be costly. See NewInstancesAlarm in docs/operate/alarms.md.
      Namespace: cloudmap-sd
      MetricName: NewInstances
      Dimensions: [{ Name: Catalog, Value: !Ref Namespace }]
      Statistic: Sum
      Period: 86400
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref NewInstancesPerDay
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  FailedTasksAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Some tasks are not discovered. See FailedTasksAlarm in docs/operate/alarms.md.
      Namespace: cloudmap-sd
      MetricName: FailedTasks
      Dimensions: [{ Name: Catalog, Value: !Ref Namespace }]
      # Every sweep in the period, so that a failure that the next sweep repairs wakes nobody.
      Statistic: Minimum
      Period: !FindInMap [BySweepMinutes, !Ref SweepMinutes, OverdueSeconds]
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  ServerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Polls get 5xx answers. See ServerErrorsAlarm in docs/operate/alarms.md.
      Namespace: cloudmap-sd
      MetricName: ServerErrors
      Dimensions: [{ Name: Catalog, Value: !Ref Namespace }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  # A function that crashes, times out or cannot start emits no metric of its own.
  CrashesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The discovery function does not answer. See CrashesAlarm in docs/operate/alarms.md.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref Discovery }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

  ThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda turns polls away. See ThrottlesAlarm in docs/operate/alarms.md.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{ Name: FunctionName, Value: !Ref Discovery }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]
      OKActions: !If [Notifies, [!Ref AlarmTopic], []]

Outputs:
  PrometheusUrl:
    Condition: HasUrl
    Description: The url of an http_sd_configs entry
    Value: !Sub ${Url.FunctionUrl}prometheus
  TraefikUrl:
    Condition: HasUrl
    Description: The endpoint of Traefik's HTTP provider. It needs version and cluster, or TraefikParameters
    Value: !Sub ${Url.FunctionUrl}traefik
  StatusUrl:
    Condition: HasUrl
    Description: Counts, the last sweep, and what is held back
    Value: !Sub ${Url.FunctionUrl}status
  PrometheusSecret:
    Condition: TokenAuth
    Description: The ARN of the secret that holds Prometheus's token
    Value: !GetAtt PrometheusToken.Id
  TraefikSecret:
    Condition: TokenAuth
    Description: The ARN of the secret that holds Traefik's token
    Value: !GetAtt TraefikToken.Id
  Catalog:
    Description: The id of the stack's Cloud Map namespace
    Value: !Ref Namespace
  QueueUrl:
    Description: Send events/sweep.json here to start a sweep
    Value: !Ref Queue
  DeadLetterQueueUrl:
    Description: Messages that failed 10 times
    Value: !Ref DeadLetterQueue
  ServePolicyArn:
    Description: A managed policy for the role of a task that runs `cloudmap-sd serve`
    Value: !Ref ServePolicy
  Source:
    Description: This stack as an entry of another stack's Sources
    Value: !If [HasReaders, !Sub "${Namespace.Arn};role=${ReaderRole.Arn}", !GetAtt Namespace.Arn]
  Version:
    Description: The release that is deployed
    Value: 0.2.0
