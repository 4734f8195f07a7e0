# The release's template is the one definition of the system. This uploads the functions, and manages
# the stack as one resource.

terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

locals {
  template = try(file("${var.release}/template.yaml"), "")
  zips     = { for name in ["annotator", "discovery"] : name => try(filesha256("${var.release}/${name}.zip"), "absent") }
  built    = try(regex("AllowedValues: .(x86_64|arm64).\n", local.template)[0], "none")

  parameters = {
    Placement           = var.placement
    Namespaces          = try(join(",", var.namespaces), null)
    Clusters            = try(join(",", var.clusters), null)
    TraefikParameters   = var.traefik_parameters
    Shards              = var.shards
    NamespaceQuota      = var.namespace_quota
    LabelPrefixes       = try(join(",", var.label_prefixes), null)
    TagPrefixes         = try(join(",", var.tag_prefixes), null)
    StandaloneTasks     = var.standalone_tasks
    SweepMinutes        = var.sweep_minutes
    CacheSeconds        = var.cache_seconds
    Auth                = var.auth
    ReservedConcurrency = var.reserved_concurrency
    AlarmTopic          = var.alarm_topic
    NewInstancesPerDay  = var.new_instances_per_day
    LogRetentionDays    = var.log_retention_days
    Architecture        = var.architecture
    FunctionUrl         = var.function_url
    AllowedCidrs        = try(join(",", var.allowed_cidrs), null)
    PermissionsBoundary = var.permissions_boundary
    Sources             = try(join(",", var.sources), null)
    ReaderAccounts      = try(join(",", var.reader_accounts), null)
  }
}

resource "aws_s3_bucket" "code" {
  bucket_prefix = "cloudmap-sd-"
  force_destroy = true
  tags          = var.tags
}

resource "aws_s3_object" "zip" {
  for_each = local.zips
  bucket   = aws_s3_bucket.code.id
  key      = "${each.key}-${each.value}.zip"
  source   = "${var.release}/${each.key}.zip"

  lifecycle {
    # A failed update rolls back to the old code.
    create_before_destroy = true
    precondition {
      condition     = strcontains(try(file("${var.release}/SHA256SUMS"), ""), "${each.value}  ${each.key}.zip")
      error_message = "${var.release}/${each.key}.zip is missing, or is not the one in SHA256SUMS: unpack the release again."
    }
  }
}

resource "aws_cloudformation_stack" "this" {
  name         = var.name
  capabilities = ["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"]
  parameters   = { for name, value in local.parameters : name => value if value != null }
  tags         = var.tags
  template_body = replace(
    replace(local.template, "annotator.zip", "s3://${aws_s3_bucket.code.id}/${aws_s3_object.zip["annotator"].key}"),
    "discovery.zip", "s3://${aws_s3_bucket.code.id}/${aws_s3_object.zip["discovery"].key}"
  )

  lifecycle {
    precondition {
      condition     = local.built != "none" && local.built == coalesce(var.architecture, local.built)
      error_message = "The architecture of the template in ${var.release} is ${local.built}: unpack the release for ${coalesce(var.architecture, "x86_64 or arm64")}."
    }
  }
}
