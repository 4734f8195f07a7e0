# The stack with nothing on the internet. Traefik polls a sidecar, and Prometheus polls a shared
# `cloudmap-sd serve`, which also has the page and the metrics.

terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

variable "cluster" {
  description = "The ECS cluster to discover, and to run both services in."
  type        = string
}

variable "region" {
  description = "The cluster's Region."
  type        = string
}

variable "image" {
  description = "Your image of the cloudmap-sd command."
  type        = string
}

variable "subnets" {
  description = "Subnets that reach the tasks, AWS's APIs and the images."
  type        = list(string)
}

variable "security_groups" {
  description = "They must let clients reach Traefik's port 80, and Prometheus reach port 8470."
  type        = list(string)
}

variable "dns_namespace" {
  description = "The id of a private DNS namespace in Cloud Map. The shared server is cloudmap-sd in it."
  type        = string
}

locals {
  stack = "cloudmap-sd"
  logs = {
    logDriver = "awslogs"
    options = {
      awslogs-group         = aws_cloudwatch_log_group.this.name
      awslogs-region        = var.region
      awslogs-stream-prefix = "serve"
    }
  }
  serve = {
    name                   = "cloudmap-sd"
    image                  = var.image
    command                = ["serve", "--stack", local.stack, "--listen", "0.0.0.0:8470"]
    portMappings           = [{ containerPort = 8470 }]
    readonlyRootFilesystem = true
    logConfiguration       = local.logs
  }
  assumed_by_ecs = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ecs-tasks.amazonaws.com" } }]
  })
}

module "cloudmap_sd" {
  source             = "../"
  name               = local.stack
  release            = "${path.module}/../.."
  clusters           = [var.cluster]
  traefik_parameters = "version=3.7&cluster=${var.cluster}"
  function_url       = "disabled"
}

resource "aws_cloudwatch_log_group" "this" {
  name              = "/cloudmap-sd/${local.stack}/serve"
  retention_in_days = 30
}

resource "aws_iam_role" "task" {
  name_prefix        = "cloudmap-sd-serve-"
  assume_role_policy = local.assumed_by_ecs
}

resource "aws_iam_role_policy_attachment" "serve" {
  role       = aws_iam_role.task.name
  policy_arn = module.cloudmap_sd.serve_policy_arn
}

resource "aws_iam_role" "execution" {
  name_prefix        = "cloudmap-sd-execution-"
  assume_role_policy = local.assumed_by_ecs
}

resource "aws_iam_role_policy" "execution" {
  role = aws_iam_role.execution.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = "secretsmanager:GetSecretValue", Resource = module.cloudmap_sd.traefik_secret },
      { Effect = "Allow", Action = ["logs:CreateLogStream", "logs:PutLogEvents"], Resource = "${aws_cloudwatch_log_group.this.arn}:*" },
      { Effect = "Allow", Action = ["ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"], Resource = "*" },
    ]
  })
}

resource "aws_ecs_task_definition" "traefik" {
  family                   = "traefik"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 512
  memory                   = 1024
  task_role_arn            = aws_iam_role.task.arn
  execution_role_arn       = aws_iam_role.execution.arn
  container_definitions = jsonencode([
    merge(local.serve, {
      essential     = false
      restartPolicy = { enabled = true, restartAttemptPeriod = 60 }
      startTimeout  = 120
      healthCheck = {
        command     = ["CMD", "/cloudmap-sd", "ready", "--url", "http://127.0.0.1:8470/readyz?for=traefik"]
        interval    = 5
        startPeriod = 60
      }
    }),
    {
      name          = "traefik"
      image         = "public.ecr.aws/docker/library/traefik:v3.7"
      essential     = true
      restartPolicy = { enabled = true, restartAttemptPeriod = 60 }
      dependsOn     = [{ containerName = local.serve.name, condition = "HEALTHY" }]
      portMappings  = [{ containerPort = 80 }]
      environment = [
        { name = "TRAEFIK_ENTRYPOINTS_WEB_ADDRESS", value = ":80" },
        { name = "TRAEFIK_PROVIDERS_HTTP_ENDPOINT", value = "http://127.0.0.1:8470/traefik" },
      ]
      secrets          = [{ name = "TRAEFIK_PROVIDERS_HTTP_HEADERS_AUTHORIZATION", valueFrom = module.cloudmap_sd.traefik_secret }]
      logConfiguration = local.logs
    },
  ])
}

resource "aws_ecs_task_definition" "shared" {
  family                   = "cloudmap-sd"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 256
  memory                   = 512
  task_role_arn            = aws_iam_role.task.arn
  execution_role_arn       = aws_iam_role.execution.arn
  container_definitions = jsonencode([
    merge(local.serve, {
      # Not /readyz: a new task would know no more than this one while Cloud Map is down.
      healthCheck = {
        command     = ["CMD", "/cloudmap-sd", "ready", "--url", "http://127.0.0.1:8470/healthz"]
        startPeriod = 60
      }
    }),
  ])
}

resource "aws_service_discovery_service" "this" {
  for_each = toset(["cloudmap-sd", "traefik"])
  name     = each.key

  dns_config {
    namespace_id   = var.dns_namespace
    routing_policy = "MULTIVALUE"
    dns_records {
      type = "A"
      ttl  = 10
    }
  }
  # The provider does not send an empty block, and would then replace the service at each apply.
  health_check_custom_config {
    failure_threshold = 1
  }
}

resource "aws_ecs_service" "this" {
  for_each = {
    cloudmap-sd = aws_ecs_task_definition.shared.arn
    traefik     = aws_ecs_task_definition.traefik.arn
  }
  name            = each.key
  cluster         = var.cluster
  task_definition = each.value
  launch_type     = "FARGATE"
  desired_count   = 2
  depends_on      = [aws_iam_role_policy.execution, aws_iam_role_policy_attachment.serve]

  network_configuration {
    subnets         = var.subnets
    security_groups = var.security_groups
  }
  service_registries {
    registry_arn = aws_service_discovery_service.this[each.key].arn
  }
}
