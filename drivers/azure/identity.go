package azure

import (
	"context"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/hyperccm/hyperccm/config"
)

var tenantPattern = regexp.MustCompile(`^[A-Za-z0-9.-]+$`)

type identitySettings struct {
	TenantID string `yaml:"tenantId" live:"yes" doc:"Required, except for a managed identity. AZURE_TENANT_ID overrides it."`
	ClientID string `yaml:"aadClientId" live:"yes" doc:"Required, except for a managed identity. AZURE_CLIENT_ID overrides it."`

	UseWorkloadIdentity bool   `yaml:"useFederatedWorkloadIdentityExtension" live:"yes" doc:"Use a workload identity."`
	FederatedTokenFile  string `yaml:"aadFederatedTokenFile" live:"yes" secret:"path" doc:"The file with the workload identity's token. AZURE_FEDERATED_TOKEN_FILE overrides it, and turns that identity on."`
	UseManagedIdentity  bool   `yaml:"useManagedIdentityExtension" live:"yes" doc:"Use a managed identity."`
	UserAssignedID      string `yaml:"userAssignedIdentityID" live:"yes" doc:"The managed identity's client ID or resource ID. If empty, the system-assigned one is used."`
	ClientSecret        string `yaml:"aadClientSecret" live:"yes" secret:"always" doc:"The application's secret. AZURE_CLIENT_SECRET overrides it."`
	CertificatePath     string `yaml:"aadClientCertPath" live:"yes" secret:"path" doc:"The file with the application's certificate and key, as PEM or PKCS#12."`
	CertificatePassword string `yaml:"aadClientCertPassword" live:"yes" secret:"always" doc:"The password of aadClientCertPath."`
	DataPlanePath       string `yaml:"aadMSIDataPlaneIdentityPath" live:"yes" secret:"path" doc:"Not supported."`
}

// credentialMaker is called once the cloud's endpoints are known.
type credentialMaker func(azcore.ClientOptions) (azcore.TokenCredential, error)

// credential picks the first kind of identity that is set, in cloud-provider-azure's order.
// Instance discovery is off, because it would ask the public cloud about the login of any other cloud.
func (s identitySettings) credential(file *config.File) credentialMaker {
	if s.UseManagedIdentity && !s.UseWorkloadIdentity {
		if file.Pod != nil && !file.Offline {
			file.Errorf("useManagedIdentityExtension", "only the Pod has this identity, and that of this machine is "+
				"not lent to a cloud-config from a cluster; give one of your own with --cloud-config")
		}
		return s.managedIdentity
	}
	if !tenantPattern.MatchString(s.TenantID) {
		file.Errorf("tenantId", "write the ID of the tenant, here or in AZURE_TENANT_ID")
	}
	if s.ClientID == "" {
		file.Errorf("aadClientId", "write the ID of the application, here or in AZURE_CLIENT_ID")
	}

	switch {
	case s.UseWorkloadIdentity:
		if s.FederatedTokenFile == "" {
			file.Errorf("aadFederatedTokenFile",
				"workload identity needs the path of its token, here or in AZURE_FEDERATED_TOKEN_FILE")
		}
		return func(options azcore.ClientOptions) (azcore.TokenCredential, error) {
			return azidentity.NewClientAssertionCredential(s.TenantID, s.ClientID, s.federatedToken(file),
				&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		}
	case s.ClientSecret != "":
		return func(options azcore.ClientOptions) (azcore.TokenCredential, error) {
			return azidentity.NewClientSecretCredential(s.TenantID, s.ClientID, s.ClientSecret,
				&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		}
	case s.CertificatePath != "" && file.Offline:
	case s.CertificatePath != "":
		return s.certificate(file)
	case s.DataPlanePath != "":
		file.Errorf("aadMSIDataPlaneIdentityPath", "this kind of identity is not supported; "+
			"use a workload or managed identity, a secret or a certificate")
	default:
		file.Errorf("aadClientSecret",
			"give this, aadClientCertPath, useManagedIdentityExtension or useFederatedWorkloadIdentityExtension")
	}
	return nil
}

// federatedToken reads the token for each login. The SDK's own reader would wait for ever on a pipe.
func (s identitySettings) federatedToken(file *config.File) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		token, err := file.ReadUnwatched(s.FederatedTokenFile)
		return string(token), err
	}
}

func (s identitySettings) managedIdentity(options azcore.ClientOptions) (azcore.TokenCredential, error) {
	identity := &azidentity.ManagedIdentityCredentialOptions{ClientOptions: options}
	if strings.Contains(strings.ToLower(s.UserAssignedID), "/subscriptions/") {
		identity.ID = azidentity.ResourceID(s.UserAssignedID)
	} else if s.UserAssignedID != "" {
		identity.ID = azidentity.ClientID(s.UserAssignedID)
	}
	return azidentity.NewManagedIdentityCredential(identity)
}

func (s identitySettings) certificate(file *config.File) credentialMaker {
	data, err := file.ReadNamed(s.CertificatePath)
	if err != nil {
		file.Errorf("aadClientCertPath", "cannot be read: %v", err)
	}
	chain, key, err := azidentity.ParseCertificates(data, []byte(s.CertificatePassword))
	if err != nil {
		file.Errorf("aadClientCertPath",
			"this must hold a certificate and its RSA key, as PEM or as PKCS#12 with aadClientCertPassword")
	}
	return func(options azcore.ClientOptions) (azcore.TokenCredential, error) {
		return azidentity.NewClientCertificateCredential(s.TenantID, s.ClientID, chain, key,
			&azidentity.ClientCertificateCredentialOptions{
				ClientOptions: options, DisableInstanceDiscovery: true, SendCertificateChain: true,
			})
	}
}
