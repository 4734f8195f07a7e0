//! The caller's AWS account, and the settings of the stack in it.

mod credentials;
mod errors;
mod stack;

use anyhow::ensure;
use aws_types::SdkConfig;
use aws_types::region::Region;
use shared::Variables;
use shared::settings::Variable;

pub use self::errors::describe;
pub use self::stack::Outputs;

#[derive(clap::Args)]
#[command(next_help_heading = "AWS")]
pub struct AccountFlags {
    /// Take the settings from this deployed stack, instead of the CLOUDMAP_SD_* variables
    #[arg(long, value_name = "NAME")]
    pub stack: Option<String>,
    /// The AWS profile [default: AWS_PROFILE]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The AWS region [default: AWS_REGION, or the profile's]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
}

impl AccountFlags {
    /// The SDK's configuration, and the variables that the functions have.
    pub async fn load(&self) -> anyhow::Result<(SdkConfig, Variables)> {
        self.load_with_outputs().await.map(|(config, variables, _)| (config, variables))
    }

    /// The same, and with `--stack` its outputs.
    pub async fn load_with_outputs(&self) -> anyhow::Result<(SdkConfig, Variables, Outputs)> {
        ensure!(
            self.names_a_stack(),
            "No stack is named: pass --stack NAME, or set {} and the stack's other variables.",
            Variable::Catalog
        );
        let config = self.config().await?;
        let mut variables = Variables::from_env();
        let outputs = match &self.stack {
            Some(name) => stack::apply(&config, name, &mut variables).await?,
            None => Outputs::new(),
        };
        Ok((config, variables, outputs))
    }

    /// The variables as the stack has them now, or without `--stack` as the environment has them.
    pub async fn variables(&self, config: &SdkConfig) -> anyhow::Result<Variables> {
        let mut variables = Variables::from_env();
        if let Some(name) = &self.stack {
            stack::apply(config, name, &mut variables).await?;
        }
        Ok(variables)
    }

    pub fn names_a_stack(&self) -> bool {
        self.stack.is_some() || Variables::from_env().get(Variable::Catalog).is_some()
    }

    pub async fn config(&self) -> anyhow::Result<SdkConfig> {
        let mut loader = shared::aws::loader();
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        let config = loader.load().await;
        let config = match &self.profile {
            Some(profile) => credentials::of_profile(config, profile),
            None => config,
        };
        let profile = self.profile.clone().or_else(|| std::env::var("AWS_PROFILE").ok());
        let of_profile =
            profile.map(|name| format!(" for the profile {name:?}")).unwrap_or_default();
        ensure!(
            config.region().is_some(),
            "No AWS region is set{of_profile}: pass --region, or set AWS_REGION."
        );
        credentials::resolve(config, &of_profile).await
    }
}
