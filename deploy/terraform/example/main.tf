# The stack, and a Traefik on Fargate that polls it with the stack's token.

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
  description = "The ECS cluster to discover, and to run Traefik in."
  type        = string
}

variable "subnets" {
  description = "Subnets that reach the tasks and the internet."
  type        = list(string)
}

variable "security_groups" {
  description = "Traefik's security groups."
  type        = list(string)
}

module "cloudmap_sd" {
  source             = "../"
  release            = "${path.module}/../.."
  clusters           = [var.cluster]
  traefik_parameters = "version=3.7&cluster=${var.cluster}"
}

resource "aws_iam_role" "execution" {
  name_prefix = "traefik-execution-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ecs-tasks.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "read_token" {
  role = aws_iam_role.execution.id
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "secretsmanager:GetSecretValue", Resource = module.cloudmap_sd.traefik_secret }]
  })
}

resource "aws_ecs_task_definition" "traefik" {
  family                   = "traefik"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 256
  memory                   = 512
  execution_role_arn       = aws_iam_role.execution.arn
  container_definitions = jsonencode([{
    name         = "traefik"
    image        = "public.ecr.aws/docker/library/traefik:v3.7"
    portMappings = [{ containerPort = 80 }]
    environment = [
      { name = "TRAEFIK_ENTRYPOINTS_WEB_ADDRESS", value = ":80" },
      { name = "TRAEFIK_PROVIDERS_HTTP_ENDPOINT", value = "${module.cloudmap_sd.traefik_url}?version=3.7&cluster=${var.cluster}" },
    ]
    # ECS injects the token, so it is in neither the task definition nor the state.
    secrets = [{ name = "TRAEFIK_PROVIDERS_HTTP_HEADERS_AUTHORIZATION", valueFrom = module.cloudmap_sd.traefik_secret }]
  }])
}

resource "aws_ecs_service" "traefik" {
  name            = "traefik"
  cluster         = var.cluster
  task_definition = aws_ecs_task_definition.traefik.arn
  launch_type     = "FARGATE"
  desired_count   = 2
  depends_on      = [aws_iam_role_policy.read_token]

  network_configuration {
    subnets         = var.subnets
    security_groups = var.security_groups
  }
}
